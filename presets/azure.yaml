name: azure
description: >-
  Azure long-running operations: follows a status monitor, a Location or the resource itself, and fetches the result.
vars:
  - name: token
    description: A Microsoft Entra access token, sent as a bearer token.
    required: false
  - name: key
    description: A resource key, sent as Ocp-Apim-Subscription-Key, in place of a token.
    required: false

job:
  let:
    # The submit's reply chooses one of three things to poll. The first is a status monitor, which ends by its `status`.
    monitor: submit.headers['azure-asyncoperation'] or submit.headers['operation-location']
    # The second is a Location, which answers 202 until it gives the result.
    polls_location: submit.code == 202 and submit.headers.location and not let.monitor
    # The third, after a PUT or PATCH with neither, is the resource itself, which ends by its `provisioningState`.
    writes_resource: submit.method in ['PUT', 'PATCH']
    # A monitor and a resource must answer with JSON. A Location's result may be anything.
    status_is_due: let.monitor or (let.writes_resource and not submit.headers.location)
    # Durable Functions answer at a Location with 200 whatever the ending, which is in this word.
    orchestration: body.runtimeStatus or body.RuntimeStatus
    error_code: "body.error.code ~ ': ' if body.error.code else ''"
    error_message: body.error.message or body.message or body.errors[0].message
    orchestration_message: body.error.message or body.message or body.output.message or body.output
    # After a monitor, a PUT's result is never at Location, and a POST's is never at its own URL. A Location that proves
    # to be an operation may name a further one.
    result_url: >-
      poll.body.resourceLocation or (let.monitor and (submit.url if let.writes_resource else submit.headers.location))
      or (poll.headers['x-ms-operation-id'] and poll.headers.location != poll.url and poll.headers.location)
    fetches_resource: let.writes_resource and not poll.body.resourceLocation

  headers:
    Authorization: Bearer {{ vars.token }}
    Ocp-Apim-Subscription-Key: "{{ vars.key }}"
  cookies: true
  submit:
    idempotent_methods: [PUT, PATCH, DELETE]
  # With no value here, polld polls the monitor or the Location that the submit's reply names.
  poll:
    url: "{{ submit.url if let.writes_resource and not (let.monitor or submit.headers.location) }}"
  status:
    # Without a monitor, a resource's provisioningState outranks a `status`, which may be the resource's own.
    from: >-
      body.status if let.monitor
      else body.properties.provisioningState if body.status is not string
      or (body.location and body.properties.provisioningState)
      or ((submit.method or method) in ['PUT', 'PATCH'] and not (submit.headers or headers).location) else body.status
    succeeded: [Succeeded, PartiallySucceeded, PartiallyCompleted]
    failed: [Failed]
    canceled: [Canceled, Cancelled]

  rules:
    # A submit that names something to poll has only begun, whatever its body says.
    - phases: [submit]
      when: (let.monitor or submit.headers.location) or (headers['content-location'] and not let.writes_resource)
      then: pending
    # An orchestration's endings, and its words of progress.
    - phases: [submit, poll]
      codes: [200, 201, 400, 500]
      when: not status and let.orchestration | lower == 'failed'
      then: failed
      message: "{{ let.orchestration_message or 'the status is Failed' }}"
    - phases: [submit, poll]
      codes: [200, 201, 400]
      when: not status and let.orchestration | lower in ['terminated', 'canceled']
      then: canceled
      message: "{{ let.orchestration_message or 'the status is ' ~ let.orchestration }}"
    - when: not status and let.orchestration | lower in ['pending', 'running', 'suspended', 'continuedasnew']
      then: pending
    # Only `Failed` counts under these names: other words there, such as `Terminated`, may describe a good result.
    - phases: [submit, poll]
      codes: [200, 201]
      when: >-
        not status and 'failed' in
        [body.Status, body.state, body.State, body.provisioningState, body.jobState, body.jobStatus,
        body.operationState, body.operationStatus] | select('string') | map('lower')
      then: failed
      message: "{{ let.orchestration_message or 'the status is Failed' }}"
    # Services have failures of their own, such as ValidationFailed.
    - phases: [submit, poll]
      when: (status or '') | lower is endingwith('failed') or (not status and body.error is mapping)
      then: failed
      message: "{{ let.error_code }}{{ let.error_message or 'the status is ' ~ (status or 'missing') }}"
    - phases: [submit, poll]
      when: status | lower in ['canceled', 'cancelled']
      then: canceled
      message: "{{ let.error_code }}{{ let.error_message or 'the status is ' ~ status }}"
    # A submit with nothing to poll is done, unless its resource is still being provisioned.
    - phases: [submit]
      codes: [200, 201, 204]
      when: code == 204 or (not text and not let.writes_resource)
      then: succeeded
    - phases: [submit]
      codes: [200, 201]
      when: body is defined and (status or 'succeeded') | lower == 'succeeded'
      then: succeeded
    # A partial success in which no task succeeded is a failure.
    - when: (status or '') | lower is startingwith('partially') and body.tasks.completed == 0 and body.tasks.failed > 0
      then: failed
      message: "{{ let.error_code }}{{ let.error_message or 'every task failed' }}"
    # A reply that lacks the status which it owes would never end.
    - codes: [200, 201]
      when: let.monitor and body is defined and not status
      then: error
      message: the monitor's reply has no status
    - codes: [200, 201, 204]
      when: let.status_is_due and not text | trim
      then: error
      message: the reply is empty, where a status was due
    # A resource with no provisioningState is ready, and JSON with no status at a Location is the result.
    - codes: [200, 201]
      when: body is defined and not status
      then: succeeded
    # At a Location, a word that is not one of progress is the result's own, such as a machine's `Stopped`.
    - codes: [200, 201]
      when: >-
        let.polls_location and body is defined
        and status | lower not in
        ['notstarted', 'queued', 'accepted', 'pending', 'inprogress', 'running', 'creating', 'updating', 'deleting',
        'provisioning']
      then: succeeded
    # So is `Running`, in a named resource that has none of an operation's marks.
    - codes: [200, 201]
      when: >-
        let.polls_location and status | lower == 'running' and body.name
        and not (body.startTime or body.percentComplete is defined or headers['x-ms-operation-id']
        or headers['retry-after'])
      then: succeeded
    # A result that is not JSON, unless it is a web page or JSON that was cut short.
    - codes: [200, 201, 204]
      when: >-
        not let.status_is_due and not status and 'html' not in (headers['content-type'] or '')
        and (text | trim is not startingwith(['{', '[', '<!', '<html'])
        or headers['content-type'] | capture('ndjson|jsonl'))
      then: succeeded
    # A Location tells of a failure by its code.
    - codes: [400, 409, 412, 422]
      when: let.polls_location
      then: failed
      message: "{{ let.error_code }}{{ let.error_message or 'the operation ended with HTTP ' ~ code }}"
    # The resource that is fetched after a monitor must be whole JSON.
    - phases: [fetch]
      codes: [200]
      when: let.fetches_resource and body is defined
      then: succeeded
    - phases: [fetch]
      codes: [200, 204]
      when: let.fetches_resource and (text | trim)[:1] in ['', '{']
      then: failed
      message: the resource is empty, or its JSON is cut short

  strategy: {initial_interval: 1, max_interval: 30, multiplier: 2, max_wait: 86400}
  # Some services answer every poll of a failed operation with a 5xx.
  retry:
    max_retries: 30
  progress: body.percentComplete

  fetch:
    - name: result
      when: outcome == 'succeeded' and submit.method != 'DELETE' and let.result_url
      request:
        url: "{{ let.result_url }}"
    # Further pages, of the result or else of the last poll's reply.
    - name: page
      from: result
      when: source.body.nextLink or source.body['@nextLink']
      request:
        url: "{{ cursor or source.body.nextLink or source.body['@nextLink'] }}"
      next: body.nextLink or body['@nextLink']
    - name: page
      when: outcome == 'succeeded' and (poll.body.nextLink or poll.body['@nextLink'])
      request:
        url: "{{ cursor or poll.body.nextLink or poll.body['@nextLink'] }}"
      next: body.nextLink or body['@nextLink']
