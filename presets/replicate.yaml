name: replicate
description: "Replicate predictions: runs one and downloads its output files before they are deleted."
vars:
  - name: token
    description: The API token.
    required: true
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    output: poll.body.output
    is_one_link: >-
      let.output is string and let.output is startingwith('http') and let.output | capture('^(https?://[^[:space:]]+)$')
    # A language model's output is a list of words, of which some may be URLs.
    is_list_of_links: >-
      let.output is sequence
      and let.output | select('startingwith', 'http') | map('capture', '^(https?://[^[:space:]]+)$') | select | list
      | length == let.output | length
    # In an output of any other shape, only the links to Replicate's own store are files.
    delivered_links: >-
      let.output | strings | select('startingwith', 'https://')
      | map('capture', '^https://(?:[a-z0-9-]+[.])*replicate[.]delivery/.*$') | select | list

  base_url: https://api.replicate.com
  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    url: v1/predictions
    timeout: 90
    fill:
      webhook: "{{ callback_url if vars.callback }}"
      webhook_events_filter: "{{ ['completed'] if vars.callback }}"
  remote_id: "{{ submit.body.id }}"
  poll:
    url: v1/predictions/{{ remote_id }}
  status:
    from: body.status
    succeeded: [succeeded]
    failed: [failed, aborted]
    canceled: [canceled]

  rules:
    - when: status in ['failed', 'aborted'] and body.error
      then: failed
      message: "{{ body.error }}"
    - when: status == 'succeeded' and body.data_removed
      then: error
      message: the prediction succeeded, but its output has been deleted

  strategy: {initial_interval: 0.5, max_interval: 10, multiplier: 1.5, max_wait: 7200}

  fetch:
    - name: output
      when: outcome == 'succeeded' and let.output
      for_each: >-
        [let.output] if let.is_one_link else let.output if let.is_list_of_links else [] if let.output is string
        else let.delivered_links
      request:
        url: "{{ item }}"

  output:
    metrics: "{{ poll.body.metrics }}"
  cancel:
    url: "{{ poll.url | split('?') | first }}/cancel"
