name: fal
description: "The fal queue: runs a model and fetches its response, and on request its media."
vars:
  - name: token
    description: "The API key, sent as Authorization: Key."
    required: true
  - name: model
    description: The model's id, such as fal-ai/flux/dev. Needed only to follow a remote_id.
    required: false
  - name: media
    description: Set to also download the files that the response links to.
    required: false
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    request_url: poll.url | capture('^(.*)/status')
    # Links name fal's own host. Behind a gateway, that is replaced by what the submit's URL has before the model.
    owner_path: submit.body.status_url | capture('^https://queue[.]fal[.]run(/[^/]+/)')
    own_host: "'https://queue.fal.run'"
    root: >-
      submit.url | split(let.owner_path) | first if let.owner_path and let.owner_path in submit.url else let.own_host

  base_url: https://queue.fal.run
  headers:
    Authorization: Key {{ vars.token }}
  submit:
    query:
      fal_webhook: "{{ callback_url if vars.callback }}"
  remote_id: "{{ submit.body.request_id }}"
  # A request's URL has the model's owner and name, but not its further path.
  poll:
    url: >-
      {{ submit.body.status_url | replace(let.own_host, let.root)
      or (vars.model and (vars.model | capture('^((?:workflows/|comfy/)?[^/]+/[^/]+)')) ~ '/requests/' ~ remote_id
      ~ '/status') }}
  # There is no word for a failure: COMPLETED may have an error, or the response may be one.
  status:
    from: body.status
    succeeded: [COMPLETED]

  rules:
    - when: status == 'COMPLETED' and body.error_type == 'client_cancelled'
      then: canceled
      message: "{{ body.error }}"
    - when: status == 'COMPLETED' and (body.error or body.error_type)
      then: failed
      message: "{{ body.error or body.error_type }}"
    - phases: [submit, poll, fetch, cancel]
      codes: [409]
      then: retry
    # `not item` keeps these rules to the response. A media file that is refused is lost, and is no failure of the
    # model.
    - phases: [fetch]
      codes: [400]
      when: not item and 'still in progress' in text
      then: pending
    - phases: [fetch]
      codes: [400, 422]
      when: not item
      then: failed
      outcome: failed
      message: "{{ body.detail[0].msg or body.detail or 'the model answered HTTP ' ~ code }}"
    - phases: [fetch]
      codes: [500, 502, 503, 504]
      when: not item and (headers['x-fal-error-type'] or (code == 500 and '"detail"' in text))
      then: failed
      outcome: failed
      message: "{{ body.detail[0].msg or body.detail or headers['x-fal-error-type'] }}"

  strategy: {initial_interval: 0.5, max_interval: 10, multiplier: 1.5, max_wait: 7200}
  progress: "{'queue_position': body.queue_position or 0}"

  fetch:
    - name: response
      request:
        url: >-
          {{ (poll.body.response_url or submit.body.response_url) | replace(let.own_host, let.root)
          or let.request_url }}
    - name: media
      from: response
      when: vars.media
      for_each: >-
        source.body | strings('url') | select('startingwith', ['https://', 'http://']) | unique(case_sensitive=true)
      request:
        url: "{{ item }}"

  output:
    metrics: "{{ poll.body.metrics }}"
  cancel:
    method: PUT
    url: "{{ submit.body.cancel_url | replace(let.own_host, let.root) or let.request_url ~ '/cancel' }}"
