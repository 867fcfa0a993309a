name: oxylabs
description: "Oxylabs Web Scraper API (push-pull): runs one query and fetches its results."
vars:
  - name: token
    description: The API user as USERNAME:PASSWORD, sent as Basic authentication.
    required: true
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  base_url: https://data.oxylabs.io/v1/queries
  headers:
    Authorization: Basic {{ vars.token | b64encode }}
  # The path is right both under the SDK's base URL and under a bare origin.
  submit:
    url: ../../v1/queries
    fill:
      callback_url: "{{ callback_url if vars.callback }}"
  remote_id: "{{ submit.body.id }}"
  poll:
    url: ../../v1/queries/{{ remote_id }}
  status:
    from: body.status
    succeeded: [done]
    failed: [faulted]

  rules:
    - phases: [fetch]
      codes: [204]
      then: pending
    # 612 and 613 are Oxylabs' own codes for a page that it gave up on.
    - phases: [fetch]
      when: body.results and not body.results | rejectattr('status_code', 'in', [612, 613]) | list
      then: succeeded
      outcome: failed
      message: no page could be scraped (code {{ body.results[0].status_code }})

  strategy: {initial_interval: 2, max_interval: 15, multiplier: 1.5, max_wait: 3600}

  fetch:
    # The reply's `_links` may be plain HTTP, which would expose the password.
    - name: results
      request:
        url: "{{ poll.url | split('?') | first }}/results"
