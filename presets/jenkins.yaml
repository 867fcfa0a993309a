name: jenkins
description: "Jenkins: queues a build and follows it from the queue to its result. base_url is the controller's URL."
vars:
  - name: token
    description: USER:API_TOKEN, sent as Basic authentication.
    required: false
  - name: logs
    description: Set to fetch the build's console log.
    required: false
  - name: artifacts
    description: Set to fetch the build's artifacts.
    required: false

job:
  let:
    # Links have the address in Jenkins' settings, which need not be base_url. So only their paths are used.
    root_of_submit: submit.url | capture('^(https?://[^/]+/(?:[^?]*?/)??)(?:job|view|me|user|buildByToken)/')
    root_of_poll: poll.url | capture('^([^?]*/)queue/item/')
    # A queue item names its build, once that has begun.
    build_path: poll.body.executable.url | capture('^https?://[^/]+/(?:[^?]*?/)??(job/.*)')
    build_url: >-
      (let.root_of_poll ~ let.build_path if let.root_of_poll and let.build_path else poll.body.executable.url)
      | trim('/')
    polled_url: poll.url | capture('^([^?]*/)api/json')

  headers:
    Authorization: Basic {{ vars.token | b64encode }}
  remote_id: "{{ submit.headers.location | capture('/queue/item/([0-9]+)') }}"
  # First the queue item, and then its build.
  poll:
    url: >-
      {{ let.build_url ~ '/api/json' if poll.body.executable.url else poll.url if poll.code
      else (let.root_of_submit or submit.headers.location | capture('^(.*/)queue/item/') or '') ~ 'queue/item/'
      ~ remote_id ~ '/api/json' }}
  # A build may have a result before it has ended.
  status:
    from: >-
      'BUILDING' if body.building or body.inProgress or body.executable
      else body.result or ('ABORTED' if body.cancelled else 'QUEUED')
    succeeded: [SUCCESS]
    failed: [FAILURE, UNSTABLE, NOT_BUILT]
    canceled: [ABORTED]

  rules:
    # A build that is already queued is answered with a redirect to its item.
    - phases: [submit]
      codes: [302]
      when: "'/queue/item/' in (headers.location or '')"
      then: pending

  strategy: {initial_interval: 2, max_interval: 30, multiplier: 1.5, max_wait: 86400}
  progress: body.why or body.fullDisplayName

  fetch:
    - name: log
      when: vars.logs and poll.body.result
      request:
        url: "{{ let.polled_url }}consoleText"
        timeout: 120
    - name: artifact
      when: vars.artifacts and poll.body.result
      for_each: poll.body.artifacts | map(attribute='relativePath')
      request:
        url: "{{ let.polled_url }}artifact/{{ item | safe }}"
        timeout: 120

  output:
    number: "{{ poll.body.number }}"
    url: "{{ poll.body.url }}"
    duration_ms: "{{ poll.body.duration }}"
  # A build is stopped, and a queue item is canceled.
  cancel:
    url: >-
      {{ (let.build_url or let.polled_url | trim('/')) ~ '/stop' if poll.body.executable.url
      or '/queue/item/' not in poll.url
      else poll.url | capture('^(.*/queue/)item/') ~ 'cancelItem?id=' ~ poll.url | capture('/queue/item/([0-9]+)') }}
