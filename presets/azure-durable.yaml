name: azure-durable
description: >-
  Azure Durable Functions: starts an orchestration and follows it. Its output comes with the last status. base_url is
  the function app's URL.
vars:
  - name: token
    description: The starter function's key; or, with no submit, the system key.
    required: false

job:
  let:
    # .NET's isolated worker begins its members' names with capitals.
    word: body.runtimeStatus or body.RuntimeStatus
    output: body.output or body.SerializedOutput or body.serializedOutput

  submit:
    headers:
      x-functions-key: "{{ vars.token }}"
  remote_id: "{{ submit.body.id or submit.body.Id or submit.headers.location | capture('/instances/([^/?]+)') }}"
  poll:
    url: >-
      {{ submit.body.statusQueryGetUri or submit.body.StatusQueryGetUri or submit.headers.location
      or 'runtime/webhooks/durabletask/instances/' ~ remote_id | string | urlencode }}
    # The status link has a key of its own. Only a job that follows a remote_id needs the token.
    query:
      code: "{{ vars.token if not submit.code }}"
  status:
    from: let.word
    succeeded: [Completed]
    failed: [Failed]
    canceled: [Terminated, Canceled]

  rules:
    # The code of an ending depends on the version and on the starter.
    - phases: [submit, poll]
      codes: [200, 400, 500]
      when: let.word | lower == 'failed'
      then: failed
      message: "{{ body.output.message or let.output or 'the status is Failed' }}"
    - phases: [submit, poll]
      codes: [200, 400]
      when: let.word | lower in ['terminated', 'canceled']
      then: canceled
      message: "{{ let.output or 'the status is ' ~ let.word }}"
    - phases: [submit]
      when: body.statusQueryGetUri or body.StatusQueryGetUri or (let.word and let.word | lower != 'completed')
      then: pending
    # A starter that waited answers with the output.
    - phases: [submit]
      codes: [200]
      when: not headers.location and 'html' not in (headers['content-type'] or '')
      then: succeeded

  strategy: {initial_interval: 1, max_interval: 30, multiplier: 1.5, max_wait: 604800}
  retry:
    not_found_grace_seconds: 30
  progress: body.customStatus
  output:
    output: "{{ poll.body.output }}"
  cancel:
    url: "{{ (poll.url | split('?') | first) ~ '/terminate' ~ poll.url | capture('([?].*)') }}"
    query:
      code: "{{ vars.token if not submit.code }}"
      reason: canceled through polld
