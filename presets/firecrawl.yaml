name: firecrawl
description: "Firecrawl crawls: runs one and fetches the pages of results that follow the last status."
vars:
  - name: token
    description: The API key.
    required: true
  - name: errors
    description: Set to also fetch the list of pages that could not be scraped.
    required: false
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    crawl_url: poll.url | split('?') | first

  base_url: https://api.firecrawl.dev
  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    url: v2/crawl
    fill:
      webhook: "{{ {'url': callback_url, 'events': ['completed', 'failed']} if vars.callback }}"
  remote_id: "{{ submit.body.id }}"
  poll:
    url: v2/crawl/{{ remote_id }}
    timeout: 120
  status:
    from: body.status
    succeeded: [completed]
    failed: [failed]
    canceled: [cancelled]

  rules:
    - phases: [submit, poll]
      when: body.status == 'failed' or (body.success == false and body.status != 'cancelled')
      then: failed
      message: "{{ body.error }}"
    - when: status == 'completed' and body.completed == 0 and not (body.data or body.next)
      then: failed
      message: "no page could be scraped{{ ': ' ~ body.warning if body.warning else '' }}"
    - phases: [fetch]
      when: body.success == false
      then: failed

  strategy: {initial_interval: 2, max_interval: 60, multiplier: 1.5, max_wait: 86400}
  progress: "{'completed': body.completed, 'total': body.total} if body.total is defined"

  fetch:
    # Only the query of `next` is used, since a self-hosted server gets its own address wrong. An empty page may point
    # at itself.
    - name: page
      when: poll.body.next and (outcome == 'succeeded' or poll.body.data)
      request:
        url: "{{ let.crawl_url ~ '?' ~ (cursor or poll.body.next) | split('?') | last }}"
        timeout: 120
      next: body.next if body.next != (cursor or poll.body.next) else null
    - name: errors
      when: vars.errors
      request:
        url: "{{ let.crawl_url }}/errors"

  output:
    pages: "{{ poll.body.completed }}"
    credits_used: "{{ poll.body.creditsUsed }}"
  cancel:
    method: DELETE
    url: "{{ let.crawl_url }}"
