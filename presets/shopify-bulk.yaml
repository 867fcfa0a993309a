name: shopify-bulk
description: >-
  Shopify bulk operations: runs one and downloads its JSONL file, or what it had when it failed. base_url is the store's
  URL.
vars:
  - name: token
    description: An Admin API access token, sent as X-Shopify-Access-Token.
    required: true
  - name: version
    description: The Admin API version. Default 2026-07.
    required: false

job:
  let:
    started: body.data.bulkOperationRunQuery or body.data.bulkOperationRunMutation
    # The others are for a caller who gives a poll query of their own.
    operation: body.data.node or body.data.bulkOperation or body.data.currentBulkOperation
    # The same, in the last poll's reply.
    ended: poll.body.data.node or poll.body.data.bulkOperation or poll.body.data.currentBulkOperation
    version: vars.version or '2026-07'

  headers:
    X-Shopify-Access-Token: "{{ vars.token }}"
    Accept: application/json
  submit:
    url: admin/api/{{ let.version }}/graphql.json
  remote_id: >-
    {{ (submit.body.data.bulkOperationRunQuery or submit.body.data.bulkOperationRunMutation).bulkOperation.id }}
  poll:
    method: POST
    url: "{{ submit.url or 'admin/api/' ~ let.version ~ '/graphql.json' }}"
    json:
      query: >-
        query($id: ID!) { node(id: $id) { ... on BulkOperation { id status errorCode objectCount fileSize url
        partialDataUrl } } }
      variables:
        id: "{{ remote_id }}"
  # An error's message stands in for the word. It is in no list, so it ends the job and is shown.
  status:
    from: let.operation.status or body.errors[0].message or ('no such bulk operation' if body.data is mapping else null)
    pending: [CREATED, RUNNING, CANCELING]
    succeeded: [COMPLETED]
    failed: [FAILED, EXPIRED]
    canceled: [CANCELED]

  rules:
    # Throttling, passing faults and refusals all come as a 200.
    - phases: [submit, poll, cancel]
      when: body.errors[0].extensions.code == 'THROTTLED' or body.errors[0].message == 'Throttled'
      then: throttled
    - phases: [poll, cancel]
      when: body.errors[0].extensions.code == 'INTERNAL_SERVER_ERROR'
      then: retry
    # The shop's slots come free as its other operations end.
    - phases: [submit]
      when: >-
        let.started.userErrors[0].code in ['LIMIT_REACHED', 'OPERATION_IN_PROGRESS']
        or let.started.userErrors[0].message | capture('(?i)already in progress|operations limit reached')
      then: throttled
    - phases: [submit]
      when: let.started.userErrors
      then: failed
      message: "{{ let.started.userErrors[0].message }}"
    - phases: [submit]
      when: >-
        body.errors and body.errors[0].extensions.code != 'INTERNAL_SERVER_ERROR' and not let.started.bulkOperation.id
      then: failed
      message: "{{ body.errors[0].message or body.errors }}"
    - when: status == 'FAILED'
      then: failed
      message: "{{ let.operation.errorCode }}"
    # An operation with no rows has no file, and is a success.
    - when: status == 'COMPLETED' and let.operation.objectCount > 0 and not let.operation.url
      then: error
      message: the operation is completed, but its file is no longer available

  strategy: {initial_interval: 2, max_interval: 60, multiplier: 1.5, max_wait: 867600}
  progress: "{'objects': let.operation.objectCount | int} if let.operation.objectCount is defined"

  fetch:
    - name: result
      when: outcome == 'succeeded' and let.ended.url
      request:
        url: "{{ let.ended.url }}"
    - name: partial
      when: outcome != 'succeeded' and let.ended.partialDataUrl
      request:
        url: "{{ let.ended.partialDataUrl }}"

  output:
    objects: "{{ let.ended.objectCount }}"
  cancel:
    url: "{{ poll.url }}"
    json:
      query: "mutation($id: ID!) { bulkOperationCancel(id: $id) { bulkOperation { status } userErrors { message } } }"
      variables:
        id: "{{ remote_id }}"
