name: tableau-refresh
description: "Tableau: refreshes the extract of a data source or a workbook. base_url is the server's URL."
vars:
  - name: token
    description: A session's token, sent as X-Tableau-Auth.
    required: true
  - name: site
    description: The site's id (its LUID, not its name), unless poll.url names it.
    required: false
  - name: id
    description: The id of the data source or workbook. Needed to submit.
    required: false
  - name: type
    description: datasource (the default) or workbook.
    required: false
  - name: version
    description: The REST API version. Default 3.19.
    required: false

job:
  let:
    version: vars.version or '3.19'
    job: xml.tsResponse.job
    refusal: xml.tsResponse.error
    # For a refresh through Tableau Bridge, 0 says only that a client has been given the work.
    is_with_bridge: let.job['@finishCode'] == '0' and 'Bridge' in (let.job['@type'] or '')
    notes: >-
      (let.job.extractRefreshJob.notes or let.job.notes) | many | join(' ')
      or let.job.statusNotes.statusNote | many | join(' ', attribute='@text')

  headers:
    X-Tableau-Auth: "{{ vars.token }}"
    Accept: application/xml
  submit:
    url: api/{{ let.version }}/sites/{{ vars.site }}/{{ vars.type or 'datasource' }}s/{{ vars.id }}/refresh
    headers:
      Content-Type: text/xml
    text: <tsRequest/>
  remote_id: "{{ submit.xml.tsResponse.job['@id'] }}"
  poll:
    url: api/{{ let.version }}/sites/{{ vars.site }}/jobs/{{ remote_id }}
  # A job has a finishCode while it still runs. It counts only beside completedAt.
  status:
    from: >-
      ('running' if not let.job['@completedAt'] or let.is_with_bridge
      else {'0': 'success', '1': 'failed', '2': 'cancelled', '3': 'completed'}[let.job['@finishCode']]
      or 'finishCode ' ~ let.job['@finishCode']) if let.job
    pending: [running]
    succeeded: [success, completed]
    failed: [failed]
    canceled: [cancelled]

  rules:
    - when: status == 'failed'
      then: failed
      message: "{{ let.notes or 'the refresh failed' }}"
    # Among these is 409093: a refresh is already queued. Its id is not given, so it cannot be followed instead.
    - phases: [submit, poll]
      codes: [400, 403, 409]
      when: let.refusal
      then: error
      message: "{{ let.refusal['@code'] }}: {{ let.refusal.detail or let.refusal.summary }}"

  strategy: {initial_interval: 5, max_interval: 60, multiplier: 1.5, max_wait: 86400}
  progress: let.job['@progress'] | int if let.job['@progress']
  output:
    completed_at: "{{ poll.xml.tsResponse.job['@completedAt'] }}"
  cancel:
    method: PUT
    url: "{{ poll.url | split('?') | first }}"
