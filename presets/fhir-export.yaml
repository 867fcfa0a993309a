name: fhir-export
description: "HL7 FHIR bulk export: kicks one off and downloads every file of its manifest. base_url is the FHIR base."
vars:
  - name: token
    description: An access token. Files get it only if the manifest requires it.
    required: false

job:
  let:
    issues: body.issue or []
    reason: body.issue[0].diagnostics or body.issue[0].details.text or body.issue[0].code
    # Where this is false, the token must not be sent for the files. Each kind of file therefore has two entries.
    needs_token: poll.body.requiresAccessToken
    second_page: ((poll.body.link or []) | selectattr('relation', 'eq', 'next') | first).url

  submit:
    method: GET
    url: $export
    headers:
      Authorization: Bearer {{ vars.token }}
      Accept: application/fhir+json
      Prefer: respond-async
  poll:
    headers:
      Authorization: Bearer {{ vars.token }}
      Accept: application/json
  # The status is the HTTP code, or else the one in X-Export-Status.
  status:
    from: >-
      'in-progress' if code == 202 or (headers['x-export-status'] or '') is startingwith('202')
      else 'complete' if code == 200 and body is mapping and body.resourceType != 'OperationOutcome' else null
    succeeded: [complete]

  rules:
    - phases: [submit, poll, fetch, cancel]
      codes: [400, 403, 503]
      when: let.issues | selectattr('code', 'eq', 'throttled') | list
      then: throttled
    # A 5xx may be the export's failure or a passing fault. Only the issue's code tells them apart.
    - codes: [200, 400, 408, 409, 410, 412, 413, 422, 500, 501, 502, 503, 504, 507]
      when: >-
        let.issues | selectattr('code', 'in',
        ['transient', 'lock-error', 'no-store', 'exception', 'timeout', 'incomplete', 'throttled']) | list
        and not headers['x-export-status']
      then: retry
    - codes: [400, 409, 410, 412, 413, 422, 500, 501, 502, 503, 504, 507]
      when: body.resourceType == 'OperationOutcome'
      then: failed
      message: "{{ let.reason }}"
    - when: (headers['x-export-status'] or '') | capture('^([45])')
      then: failed
      message: "{{ let.reason }}"
    - codes: [200]
      when: let.issues | selectattr('severity', 'in', ['error', 'fatal']) | list and not headers['x-export-status']
      then: failed
      message: "{{ let.reason }}"

  strategy: {initial_interval: 5, max_interval: 300, multiplier: 2, max_wait: 604800}
  retry:
    max_retries: 30
  progress: headers['x-progress']

  fetch:
    - name: output
      when: outcome == 'succeeded' and let.needs_token
      for_each: poll.body.output or []
      request: &with_token
        url: "{{ item.url }}"
        headers:
          Authorization: Bearer {{ vars.token }}
          Accept: application/fhir+ndjson
    - name: deleted
      when: outcome == 'succeeded' and let.needs_token
      for_each: poll.body.deleted or []
      request: *with_token
    # Later versions of the guide call the list of errors `outcome`.
    - name: error
      when: outcome == 'succeeded' and let.needs_token
      for_each: (poll.body.error or []) + (poll.body.outcome or [])
      request: *with_token
    - name: public-output
      when: outcome == 'succeeded' and not let.needs_token
      for_each: poll.body.output or []
      request: &without_token
        url: "{{ item.url }}"
        headers:
          Accept: application/fhir+ndjson
    - name: public-deleted
      when: outcome == 'succeeded' and not let.needs_token
      for_each: poll.body.deleted or []
      request: *without_token
    - name: public-error
      when: outcome == 'succeeded' and not let.needs_token
      for_each: (poll.body.error or []) + (poll.body.outcome or [])
      request: *without_token
    # The manifest's further pages, and then their files.
    - name: manifest
      when: outcome == 'succeeded' and let.second_page
      request:
        url: "{{ cursor or let.second_page }}"
        headers:
          Authorization: Bearer {{ vars.token }}
          Accept: application/json
      next: ((body.link or []) | selectattr('relation', 'eq', 'next') | first).url
    - name: output
      from: manifest
      when: let.needs_token
      for_each: source.body.output or []
      request: *with_token
    - name: deleted
      from: manifest
      when: let.needs_token
      for_each: source.body.deleted or []
      request: *with_token
    - name: error
      from: manifest
      when: let.needs_token
      for_each: (source.body.error or []) + (source.body.outcome or [])
      request: *with_token
    - name: public-output
      from: manifest
      when: not let.needs_token
      for_each: source.body.output or []
      request: *without_token
    - name: public-deleted
      from: manifest
      when: not let.needs_token
      for_each: source.body.deleted or []
      request: *without_token
    - name: public-error
      from: manifest
      when: not let.needs_token
      for_each: (source.body.error or []) + (source.body.outcome or [])
      request: *without_token

  output:
    transaction_time: "{{ poll.body.transactionTime }}"
  cancel:
    method: DELETE
    url: "{{ poll.url }}"
    headers:
      Authorization: Bearer {{ vars.token }}
