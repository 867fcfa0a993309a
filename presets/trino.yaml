name: trino
description: >-
  Trino: runs the SQL in submit.text and keeps every reply that has rows. base_url is the coordinator's URL.
vars:
  - name: token
    description: A JWT or OAuth access token, sent as a bearer token.
    required: false
  - name: user
    description: The session user, sent as X-Trino-User.
    required: false
  - name: catalog
    description: The default catalog.
    required: false
  - name: schema
    description: The default schema.
    required: false

job:
  let:
    # Each reply names the next request.
    next_url: poll.body.nextUri or submit.body.nextUri

  headers:
    Authorization: Bearer {{ vars.token }}
    X-Trino-User: "{{ vars.user }}"
    X-Trino-Catalog: "{{ vars.catalog }}"
    X-Trino-Schema: "{{ vars.schema }}"
    X-Trino-Source: polld
  cookies: true
  submit:
    url: v1/statement
  remote_id: "{{ submit.body.id }}"
  poll:
    url: "{{ let.next_url }}"
  # Rows may follow the state FINISHED. Only a reply with no nextUri is the last.
  status:
    from: ('RUNNING' if body.nextUri else 'FINISHED') if body.id
    succeeded: [FINISHED]

  rules:
    - phases: [submit, poll]
      when: body.error.errorName == 'USER_CANCELED'
      then: canceled
      message: "{{ body.error.message or 'USER_CANCELED' }}"
    - phases: [submit, poll]
      when: body.error
      then: failed
      message: "{{ body.error.message or body.error.errorName }}"
    - phases: [submit]
      when: body.id and not body.nextUri
      then: succeeded
    - phases: [submit]
      when: body.data
      then: failed
      message: the submit's reply has rows, which polld cannot keep beside later ones
    - codes: [200]
      when: not text
      then: retry
      message: the reply is empty
    # The protocol asks for this. A query does not run until its nextUri is fetched, so none runs twice.
    - phases: [submit]
      codes: [502, 503, 504]
      then: retry
      message: HTTP {{ code }} is transient

  strategy:
    initial_interval: 0.1
    max_interval: 2
    multiplier: 1.5
    max_wait: 86400
    function: 0.1 if body.data else interval
  keep_replies: body.data
  progress: >-
    {'state': body.stats.state, 'percent': body.stats.progressPercentage, 'rows_read': body.stats.processedRows}
    if body.stats
  output:
    update_type: "{{ poll.body.updateType }}"
    update_count: "{{ poll.body.updateCount }}"
    rows_read: "{{ poll.body.stats.processedRows }}"
  cancel:
    method: DELETE
    url: "{{ let.next_url }}"
