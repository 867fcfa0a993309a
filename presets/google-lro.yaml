name: google-lro
description: Google long-running operations (AIP-151), on any service's host.
vars:
  - name: token
    description: An OAuth 2.0 access token.
    required: true
  - name: version
    description: The API version in the path, when following a remote_id. Default v1.
    required: false
  - name: quota_project
    description: The project to bill, sent as X-Goog-User-Project.
    required: false

job:
  let:
    # Gemini wraps a video response, and Vertex AI does not.
    video: body.response.generateVideoResponse or body.response
    # Speech and Video Intelligence give a result for each file.
    file_results: >-
      body.response.results.values() if body.response.results is mapping else body.response.annotationResults | many

  headers:
    Authorization: Bearer {{ vars.token }}
    X-Goog-User-Project: "{{ vars.quota_project }}"
  remote_id: "{{ submit.body.name }}"
  # An operation's name has slashes, which must stay.
  poll:
    url: >-
      {{ submit.url | capture('^(https?://[^?]+?/v[0-9][a-z0-9]*)/')
      or '/' ~ (vars.version or 'v1') }}/{{ (remote_id if '/' in remote_id | string else 'operations/' ~ remote_id)
      | safe }}
  status:
    from: ('done' if body.done else 'running') if body is mapping else null
    succeeded: [done]

  rules:
    # Code 1 is CANCELLED.
    - phases: [submit, poll]
      when: body.done and body.error.code == 1
      then: canceled
      message: "{{ body.error.message }}"
    - phases: [submit, poll]
      when: body.done and body.error is mapping
      then: failed
      message: "{{ body.error.message or 'no reason given' }} (code {{ body.error.code }})"
    # These three are done with no `error`, and yet have made nothing.
    - phases: [submit, poll]
      when: >-
        body.done and (let.video.raiMediaFilteredCount > 0 or let.video.raiMediaFilteredReasons)
        and not (let.video.generatedSamples or let.video.videos)
      then: failed
      message: "every video was filtered out: {{ let.video.raiMediaFilteredReasons | join('; ') or 'no reason given' }}"
    - phases: [submit, poll]
      when: body.done and let.file_results and not let.file_results | rejectattr('error.code')
      then: failed
      message: "every file failed: {{ (let.file_results | first).error.message or 'no reason given' }}"
    - phases: [submit, poll]
      when: >-
        body.done and body.response.errorSamples and body.metadata.failureCount > 0
        and not body.metadata.successCount | int
      then: failed
      message: "every item failed: {{ body.response.errorSamples[0].message or 'no reason given' }}"
    - phases: [submit]
      when: body.done and body.response is mapping
      then: succeeded
    - phases: [submit, poll, cancel]
      codes: [403]
      when: body.error.errors[0].reason in ['rateLimitExceeded', 'userRateLimitExceeded']
      then: throttled

  strategy: {initial_interval: 1, max_interval: 20, multiplier: 1.5, max_wait: 86400}
  progress: body.metadata.progressPercent or body.metadata.progressPercentage
  cancel:
    url: "{{ poll.url | split('?') | first }}:cancel"
    json: {}
