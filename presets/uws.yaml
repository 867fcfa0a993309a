name: uws
description: >-
  IVOA Universal Worker Service, as in TAP: creates a job, starts it, and downloads its results. base_url is the
  service's URL.
vars:
  - name: token
    description: Sent as a bearer token, if the service wants one.
    required: false
  - name: parameters
    description: >-
      The job's parameters, URL-encoded, to create it before it is started. Without it, submit.form creates and starts
      it in one request.
    required: false
  - name: list
    description: The name of the job list. Default async.
    required: false

job:
  let:
    # The segments of a redirect's path.
    target: headers.location | split('?') | first | trim('/') | split('/')
    list_name: (steps.create.url or submit.url) | split('?') | first | trim('/') | split('/') | last

  headers:
    Authorization: Bearer {{ vars.token }}
  cookies: true
  prepare:
    - name: create
      when: vars.parameters
      request:
        url: "{{ (vars.list or 'async') | safe }}"
        headers:
          Content-Type: application/x-www-form-urlencoded
        text: "{{ vars.parameters }}"
        idempotent: true
  submit:
    url: "{{ steps.create.headers.location ~ '/phase' if steps.create.code else vars.list or 'async' }}"
    form:
      PHASE: RUN
  remote_id: "{{ (steps.create.headers.location or submit.headers.location) | capture('([^/?]+)/?(?:[?].*)?$') }}"
  poll:
    url: >-
      {{ steps.create.headers.location or submit.headers.location
      or (vars.list or 'async') ~ '/' ~ remote_id | string | urlencode }}
    headers:
      Accept: application/xml, text/xml
  status:
    from: xml.job.phase
    succeeded: [COMPLETED]
    failed: [ERROR]
    canceled: [ABORTED]

  rules:
    # The standard says 303, but servers send 302 as well. One to a sign-in page, or to the same resource at another
    # address, names no job.
    - phases: [prepare, submit]
      codes: [302]
      when: >-
        headers.location and (let.target[-2] == let.list_name
        or not (let.target[-1] in [let.list_name, 'phase']
        or headers.location | capture('(?i)log-?[io]n|sign-?[io]n|auth|sso|[?]')))
      then: pending
    - when: status == 'ERROR'
      then: failed
      message: "{{ xml.job.errorSummary.message or 'the phase is ERROR' }}"
    - when: status == 'ARCHIVED'
      then: error
      message: the job is archived, so its results are no longer available
    - when: status == 'HELD' or (status == 'PENDING' and submit.code and elapsed > 60)
      then: error
      message: >-
        the job is {{ status }}, and will not run until it is sent PHASE=RUN; send that and resume,
        or give vars.parameters

  strategy: {initial_interval: 1, max_interval: 60, multiplier: 1.5, max_wait: 86400}

  fetch:
    - name: result
      for_each: poll.xml.job.results.result | many
      request:
        url: "{{ item['@href'] or (poll.url | split('?') | first) ~ '/results/' ~ item['@id'] | urlencode }}"
        timeout: 120

  cancel:
    url: "{{ poll.url | split('?') | first }}/phase"
    form:
      PHASE: ABORT
