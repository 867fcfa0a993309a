name: meilisearch
description: "Meilisearch tasks: makes any call that enqueues one, and follows it. base_url is the server's URL."
vars:
  - name: token
    description: An API key that may make the call and read tasks.
    required: false

job:
  headers:
    Authorization: Bearer {{ vars.token }}
  remote_id: "{{ submit.body.taskUid }}"
  poll:
    url: tasks/{{ remote_id }}
  poll_many:
    request:
      url: tasks
      # A page has 20 tasks unless it is told otherwise.
      query: {uids: "{{ ids | join(',') }}", limit: "{{ ids | length }}"}
    items: body.results
    id: item.uid
    reply: item
  status:
    from: body.status
    succeeded: [succeeded]
    failed: [failed]
    canceled: [canceled]

  strategy: {initial_interval: 0.2, max_interval: 10, multiplier: 1.5, max_wait: 86400}
  output:
    details: "{{ poll.body.details }}"
    duration: "{{ poll.body.duration }}"
  # The id is read from the URL, so that a job which was given only poll.url can be canceled too.
  cancel:
    url: "{{ poll.url | capture('^([^?]*/tasks)/') }}/cancel"
    query:
      uids: "{{ poll.url | capture('/tasks/([0-9]+)') }}"
