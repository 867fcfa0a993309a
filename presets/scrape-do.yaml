name: scrape-do
description: "Scrape.do Async API: runs a job and fetches every task, whatever the outcome."
vars:
  - name: token
    description: The API token, sent as X-Token.
    required: true
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    job_url: poll.url | split('?') | first

  base_url: https://q.scrape.do/api/v1
  headers:
    X-Token: "{{ vars.token }}"
  submit:
    url: jobs
    fill:
      WebhookURL: "{{ callback_url if vars.callback }}"
  remote_id: "{{ submit.body.JobID }}"
  poll:
    url: jobs/{{ remote_id }}
  status:
    from: body.Status
    succeeded: [success]
    failed: [error]
    canceled: [canceled]

  rules:
    - when: status == 'success' and body.Tasks and not body.Tasks | rejectattr('Status', 'eq', 'error') | list
      then: failed
      message: every task failed; its part says why

  strategy: {initial_interval: 1, max_interval: 30, multiplier: 2, max_wait: 86400}
  progress: >-
    {'ended': body.Tasks | selectattr('Status', 'in', ['success', 'error', 'canceled']) | length, 'total': body.Tasks
    | length} if body.Tasks

  fetch:
    # The job's reply has no content: each task's is a request of its own.
    - name: task
      when: "true"
      for_each: poll.body.TaskIDs or poll.body.Tasks | map(attribute='TaskID') or submit.body.TaskIDs or []
      request:
        url: "{{ let.job_url }}/{{ item }}"

  cancel:
    method: DELETE
    url: "{{ let.job_url }}"
