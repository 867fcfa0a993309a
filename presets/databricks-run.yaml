name: databricks-run
description: "Databricks job runs: starts one and fetches each task's output. base_url is the workspace's URL."
vars:
  - name: token
    description: A personal or OAuth access token.
    required: true

job:
  let:
    runs_url: poll.url | capture('^([^?]*/runs)/get')

  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    url: api/2.2/jobs/run-now
    fill:
      idempotency_token: "{{ job_id }}"
    idempotent: true
  remote_id: "{{ submit.body.run_id }}"
  poll:
    url: api/2.2/jobs/runs/get?run_id={{ remote_id }}
  # The result, once the run has terminated. Older replies have `state`, and newer ones `status`.
  status:
    from: >-
      (body.state.life_cycle_state == 'TERMINATED' and body.state.result_state) or body.state.life_cycle_state
      or (body.status.state == 'TERMINATED' and body.status.termination_details.code) or body.status.state
    succeeded: [SUCCESS, SUCCESS_WITH_FAILURES]
    canceled: [CANCELED, UPSTREAM_CANCELED, USER_CANCELED]

  rules:
    # Any other ending is a failure, so that a new word is not waited on.
    - when: >-
        (body.state.life_cycle_state or body.status.state) in ['TERMINATED', 'SKIPPED', 'INTERNAL_ERROR']
        and status not in ['SUCCESS', 'SUCCESS_WITH_FAILURES', 'CANCELED', 'UPSTREAM_CANCELED', 'USER_CANCELED']
      then: failed
      message: >-
        {{ status }}: {{ body.state.state_message or body.status.termination_details.message or 'no reason given' }}
    # Passing faults that come as a 400.
    - phases: [submit, poll, fetch, cancel]
      codes: [400]
      when: >-
        text | capture('[Ww]orker
        ?[Ee]nvironment|ClusterNotReady|Unexpected error|Please try again later|token bucket limit')
      then: retry
    - phases: [submit, poll, fetch, cancel]
      codes: [403]
      when: text | capture('(?i)token is expired|invalid (access )?token')
      then: renew
      message: "{{ body.message or 'the token is refused' }}"
    # Some kinds of task have no output. The refusal is kept as their part.
    - phases: [fetch]
      codes: [400]
      when: item
      then: succeeded

  strategy: {initial_interval: 2, max_interval: 30, multiplier: 1.5, max_wait: 172800}
  progress: body.state.state_message if body.state.state_message

  fetch:
    - name: output
      when: outcome != 'canceled'
      for_each: (poll.body.tasks or []) | selectattr('run_id') | map(attribute='run_id') | list
      request:
        url: "{{ let.runs_url }}/get-output"
        query:
          run_id: "{{ item }}"
    # A run with many tasks lists them in pages.
    - name: page
      when: outcome != 'canceled' and poll.body.next_page_token
      request:
        url: "{{ poll.url }}"
        query:
          page_token: "{{ cursor or poll.body.next_page_token }}"
      next: body.next_page_token
    - name: output
      from: page
      when: "true"
      for_each: (source.body.tasks or []) | selectattr('run_id') | map(attribute='run_id') | list
      request:
        url: "{{ let.runs_url }}/get-output"
        query:
          run_id: "{{ item }}"

  output:
    result_state: "{{ poll.body.state.result_state or poll.body.status.termination_details.code }}"
    url: "{{ poll.body.run_page_url }}"
  # The id must be a number.
  cancel:
    url: "{{ let.runs_url }}/cancel"
    json:
      run_id: "{{ (submit.body.run_id or poll.body.run_id or poll.url | capture('[?&]run_id=([0-9]+)')) | int }}"
