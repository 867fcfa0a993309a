name: github-run
description: "GitHub Actions: dispatches a workflow, or follows a run, to its conclusion."
vars:
  - name: token
    description: A token that may read Actions, and write them to dispatch or cancel.
    required: true
  - name: repo
    description: OWNER/REPO. Needed only to follow a remote_id.
    required: false
  - name: logs
    description: Set to fetch the run's logs as a zip.
    required: false
  - name: artifacts
    description: Set to fetch the list of the run's artifacts.
    required: false
  - name: artifact_files
    description: Set to fetch that list, and each artifact as a zip.
    required: false

job:
  let:
    run_url: poll.url | split('?') | first
    actions_url: poll.url | capture('^([^?]*/actions)/runs/')
    # Links name GitHub's own host. Only their ends are used, so that they work behind a gateway.
    page_path: cursor | capture('/artifacts[?].*')
    zip_path: item.archive_download_url | capture('/artifacts/[0-9]+/zip$')

  base_url: https://api.github.com
  headers:
    Authorization: Bearer {{ vars.token }}
    Accept: application/vnd.github+json
    X-GitHub-Api-Version: "2022-11-28"
  # Without this, a dispatch does not say which run it started.
  submit:
    json:
      return_run_details: true
  remote_id: "{{ submit.body.workflow_run_id }}"
  poll:
    url: >-
      {{ submit.url | capture('^([^?]*/actions)/workflows/')
      or (vars.repo and 'repos/' ~ vars.repo ~ '/actions') }}/runs/{{ remote_id }}
  status:
    from: body.conclusion if body.status == 'completed' else body.status
    succeeded: [success]
    canceled: [cancelled]

  rules:
    - when: body.status == 'completed' and body.conclusion and body.conclusion not in ['success', 'cancelled']
      then: failed
      message: the run's conclusion is {{ body.conclusion }}
    # GitHub asks for a minute's wait after a rate limit that has no hint.
    - phases: [submit, poll, fetch, cancel]
      codes: [403, 429]
      when: >-
        (code == 429 or 'rate limit' in text | lower) and not headers['retry-after']
        and headers['x-ratelimit-remaining'] != '0'
      then: throttled
      delay: 60

  strategy: {initial_interval: 5, max_interval: 60, multiplier: 1.5, max_wait: 259200}

  fetch:
    - name: logs
      when: vars.logs
      request:
        url: "{{ let.run_url }}/logs"
    - name: artifacts
      when: vars.artifacts or vars.artifact_files
      request:
        url: "{{ let.run_url ~ let.page_path if let.page_path else cursor or let.run_url ~ '/artifacts' }}"
        query:
          per_page: "100"
      next: headers.link | capture('<([^>]+)> *; *rel="next"')
    # An expired artifact stays in the list, and cannot be downloaded.
    - name: artifact
      from: artifacts
      when: vars.artifact_files
      for_each: source.body.artifacts | rejectattr('expired')
      request:
        url: "{{ let.actions_url ~ let.zip_path if let.actions_url and let.zip_path else item.archive_download_url }}"
        timeout: 120

  output:
    url: "{{ poll.body.html_url }}"
    run_number: "{{ poll.body.run_number }}"
    head_sha: "{{ poll.body.head_sha }}"
  cancel:
    url: "{{ let.run_url }}/cancel"
