name: bright-data
description: "Bright Data Web Scraper API: triggers a collection and downloads its snapshot."
vars:
  - name: token
    description: The API key.
    required: true
  - name: dataset_id
    description: The scraper to trigger, unless submit.query names it.
    required: false
  - name: format
    description: The snapshot's format, such as ndjson or csv. Default json.
    required: false
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    snapshot_url: poll.url | split('?') | first | replace('/progress/', '/snapshot/')

  base_url: https://api.brightdata.com
  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    url: datasets/v3/trigger
    query:
      dataset_id: "{{ vars.dataset_id }}"
      include_errors: "true"
      notify: "{{ callback_url if vars.callback }}"
  remote_id: "{{ submit.body.snapshot_id }}"
  poll:
    url: datasets/v3/progress/{{ remote_id }}
  status:
    from: body.status
    succeeded: [ready]
    failed: [failed]
    canceled: [canceled]

  rules:
    - when: status == 'failed'
      then: failed
      message: "{{ body.error_message or body.error }}"
    - when: status == 'ready' and body.records == 0 and body.errors > 0
      then: failed
      message: every input failed ({{ body.errors }} errors)
    # A snapshot may still be building after `ready`. A record with a `status` of its own has other members too.
    - phases: [fetch]
      when: >-
        body.status and (body.status in ['starting', 'running', 'building']
        and body.keys() | reject('in', ['status', 'message']) | length == 0
        or 'try again' in (body.message or '') | string | lower)
      then: pending
    - phases: [fetch]
      when: body.status == 'failed' and body.error_message
      then: failed
      outcome: failed
      message: "{{ body.error_message }}"
    # Too many 429s in five minutes block the caller's address.
    - phases: [submit, poll, fetch, cancel]
      codes: [429]
      then: throttled
      delay: 15

  strategy: {initial_interval: 5, max_interval: 60, multiplier: 1.5, max_wait: 86400}

  fetch:
    - name: snapshot
      when: outcome == 'succeeded' or poll.body.status == 'ready'
      request:
        url: "{{ let.snapshot_url }}"
        query:
          format: "{{ vars.format or 'json' }}"
        timeout: 120

  output:
    records: "{{ poll.body.records }}"
    errors: "{{ poll.body.errors }}"
  cancel:
    url: "{{ let.snapshot_url }}/cancel"
