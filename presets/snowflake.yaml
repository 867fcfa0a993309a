name: snowflake
description: >-
  Snowflake SQL API: runs a statement and fetches the partitions after the first. base_url is the account's URL.
vars:
  - name: token
    description: An OAuth token, a key-pair JWT or a programmatic access token.
    required: true
  - name: token_type
    description: Sent as X-Snowflake-Authorization-Token-Type, such as KEYPAIR_JWT.
    required: false

job:
  let:
    statements_url: poll.url | capture('^([^?]*/statements)')

  headers:
    Authorization: Bearer {{ vars.token }}
    Accept: application/json
    X-Snowflake-Authorization-Token-Type: "{{ vars.token_type }}"
  # Snowflake runs a requestId once, so the submit is safe to send again.
  submit:
    url: api/v2/statements
    query:
      async: "true"
      requestId: "{{ job_id }}"
      retry: "true"
    timeout: 60
    idempotent: true
  remote_id: "{{ submit.body.statementHandle }}"
  poll:
    url: api/v2/statements/{{ remote_id }}
    timeout: 60
  status:
    from: "'running' if code == 202 else 'succeeded' if code == 200 and body is mapping else null"
    succeeded: [succeeded]

  rules:
    - phases: [submit]
      codes: [200]
      when: body.resultSetMetaData or body.data is sequence
      then: succeeded
    # 000604 is a canceled statement.
    - phases: [submit, poll]
      codes: [422]
      when: body.code == '000604'
      then: canceled
      message: "{{ body.message }}"
    # 000709 is an unknown handle, which says nothing of the statement.
    - phases: [submit, poll]
      codes: [422]
      when: body.code != '000709'
      then: failed
      message: "{{ body.message }}"
    # The statement's own timeout, and not a proxy's.
    - phases: [submit, poll]
      codes: [408]
      when: body.statementHandle or body.code
      then: failed
      message: "{{ body.message }}"

  strategy: {initial_interval: 0.5, max_interval: 30, multiplier: 2, max_wait: 604800}

  fetch:
    # The first partition came with the status.
    - name: partition
      when: outcome == 'succeeded' and (poll.body.resultSetMetaData.partitionInfo or []) | length > 1
      for_each: range(1, poll.body.resultSetMetaData.partitionInfo | length) | list
      request:
        url: "{{ let.statements_url }}/{{ poll.body.statementHandle or poll.url | capture('/statements/([^/?]+)') }}"
        query:
          partition: "{{ item }}"
    - name: statement
      for_each: poll.body.statementHandles or []
      request:
        url: "{{ cursor or let.statements_url ~ '/' ~ item }}"
      next: headers.link | capture('<([^>]+)> *; *rel="next"')

  output:
    rows: "{{ poll.body.resultSetMetaData.numRows }}"
    stats: "{{ poll.body.stats }}"
  cancel:
    url: "{{ poll.url | split('?') | first }}/cancel"
