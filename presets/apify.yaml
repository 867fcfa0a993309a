name: apify
description: "Apify Actor and task runs: runs one and fetches its default dataset, whatever the outcome."
vars:
  - name: token
    description: The API token.
    required: true
  - name: records
    description: Keys to fetch from the run's key-value store, such as ["OUTPUT"].
    required: false
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    api_root: poll.url | capture('^([^?]*?)/(?:actor-runs|acts|actors|actor-tasks)/')
    next_offset: (cursor or 0) + (headers['x-apify-pagination-limit'] or 1000) | int

  base_url: https://api.apify.com
  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    query:
      webhooks: >-
        {{ [{'eventTypes': ['ACTOR.RUN.SUCCEEDED', 'ACTOR.RUN.FAILED', 'ACTOR.RUN.TIMED_OUT', 'ACTOR.RUN.ABORTED'],
        'requestUrl': callback_url}] | tojson | b64encode if vars.callback }}
  remote_id: "{{ submit.body.data.id }}"
  poll:
    url: "{{ submit.url | capture('^([^?]*)/(?:acts|actors|actor-tasks)/') or 'v2' }}/actor-runs/{{ remote_id }}"
  status:
    from: body.data.status
    succeeded: [SUCCEEDED]
    failed: [FAILED, TIMED-OUT]
    canceled: [ABORTED]

  rules:
    - when: status in ['FAILED', 'TIMED-OUT'] and body.data.statusMessage
      then: failed
      message: "{{ status }}: {{ body.data.statusMessage }}"
    # The account's memory and run slots come free as other runs end.
    - phases: [submit]
      codes: [400, 402]
      when: body.error.type in ['actor-memory-limit-exceeded', 'concurrent-runs-limit-exceeded']
      then: throttled

  strategy: {initial_interval: 2, max_interval: 60, multiplier: 1.5, max_wait: 604800}
  # A new run may not be found at once.
  retry:
    not_found_grace_seconds: 10
  progress: body.data.statusMessage

  fetch:
    # The dataset's count lags behind the run, hence the delay.
    - name: items
      when: poll.body.data.defaultDatasetId
      delay: 6
      request:
        url: "{{ let.api_root }}/datasets/{{ poll.body.data.defaultDatasetId }}/items"
        query:
          limit: "1000"
          offset: "{{ cursor }}"
      next: let.next_offset if let.next_offset < headers['x-apify-pagination-total']
    - name: record
      for_each: vars.records | many
      request:
        url: "{{ let.api_root }}/key-value-stores/{{ poll.body.data.defaultKeyValueStoreId }}/records/{{ item }}"

  output:
    dataset_id: "{{ poll.body.data.defaultDatasetId }}"
    store_id: "{{ poll.body.data.defaultKeyValueStoreId }}"
    cost_usd: "{{ poll.body.data.usageTotalUsd }}"
  cancel:
    url: "{{ poll.url | split('?') | first }}/abort"
