name: ogc-process
description: >-
  OGC API - Processes: executes a process, and fetches its results and the outputs that they refer to. base_url is the
  API's landing page.
vars:
  - name: token
    description: Sent as a bearer token, if the server wants one.
    required: false
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    job_url: poll.url | split('?') | first
    # An output that is given by reference has an `href`, alone or in a list.
    links_in_results: >-
      source.body | items | rejectattr('0', 'eq', 'links') | map(attribute='1') | map('many') | sum(start=[])
      | select('mapping') | map(attribute='href') | select('string')
    links_in_answer: >-
      poll.body | items | rejectattr('0', 'eq', 'links') | map(attribute='1') | map('many') | sum(start=[])
      | select('mapping') | map(attribute='href') | select('string')

  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    headers:
      Prefer: respond-async
    fill:
      subscriber:
        successUri: "{{ callback_url if vars.callback }}"
        failedUri: "{{ callback_url if vars.callback }}"
  remote_id: "{{ submit.body.jobID or submit.body.id or submit.headers.location | capture('([^/?]+)/?(?:[?].*)?$') }}"
  poll:
    url: "{{ submit.headers.location or (submit.url | capture('^([^?]*/)processes/') or '') ~ 'jobs/' ~ remote_id }}"
    headers:
      Accept: application/json
  status:
    from: body.status
    succeeded: [successful]
    failed: [failed]
    canceled: [dismissed]

  rules:
    - phases: [submit]
      when: (body.jobID or body.id) and body.status in ['accepted', 'running', 'successful', 'failed', 'dismissed']
      then: pending
    # A server may answer at once, with the results.
    - phases: [submit]
      codes: [200, 204]
      when: not headers.location
      then: succeeded
    - when: status == 'failed'
      then: failed
      message: "{{ body.exception.detail or body.message }}"
    - phases: [fetch]
      codes: [404]
      when: text | capture('(?i)result-?not-?ready')
      then: pending

  strategy: {initial_interval: 1, max_interval: 60, multiplier: 1.5, max_wait: 86400}
  progress: body.progress

  fetch:
    - name: results
      when: outcome == 'succeeded' and poll.body.status == 'successful'
      request:
        url: "{{ let.job_url }}/results"
        headers:
          Accept: application/json, */*;q=0.8
    # A 204 gives its outputs in Link. GeoJSON and STAC are results themselves, so their links are not followed.
    - name: output
      from: results
      when: >-
        source.code == 204 or ('json' in (source.headers['content-type'] or '') and source.body is mapping
        and not source.body.features and not source.body.stac_version)
      for_each: >-
        (source.headers.link or '') | split('<') | map('capture', '^([^>]+)>') | select if source.code == 204
        else let.links_in_results
      request:
        url: "{{ item }}"
    # The same, for results that came as the submit's answer.
    - name: output
      when: >-
        outcome == 'succeeded' and poll.body.status != 'successful'
        and (poll.code == 204
        or ('json' in (poll.headers['content-type'] or '') and poll.body is mapping and not poll.body.features
        and not poll.body.stac_version))
      for_each: >-
        (poll.headers.link or '') | split('<') | map('capture', '^([^>]+)>') | select if poll.code == 204
        else let.links_in_answer
      request:
        url: "{{ item }}"

  cancel:
    method: DELETE
    url: "{{ let.job_url }}"
