name: aws-batch
description: >-
  AWS Batch: submits a job and follows it, up to 100 to a request. base_url is the region's endpoint, and the job needs
  an aws credential.
vars: []

job:
  submit:
    url: v1/submitjob
    fill:
      jobName: "polld-{{ job_id }}"
  remote_id: "{{ submit.body.jobId }}"
  poll:
    method: POST
    url: v1/describejobs
    json:
      jobs: ["{{ remote_id }}"]
  poll_many:
    request:
      method: POST
      url: v1/describejobs
      json:
        jobs: "{{ ids }}"
    items: body.jobs
    id: item.jobId
    reply: "{'jobs': [item]}"
  status:
    from: body.jobs[0].status
    succeeded: [SUCCEEDED]
    failed: [FAILED]

  rules:
    # An unknown id is left out of a 200. A job that was just submitted may not be listed yet.
    - when: body.jobs == [] and elapsed < 10
      then: pending
    - when: body.jobs == []
      then: error
      message: AWS Batch knows no job with this id
    - when: status == 'FAILED'
      then: failed
      message: "{{ body.jobs[0].statusReason or 'the status is FAILED' }}"

  strategy: {initial_interval: 5, max_interval: 60, multiplier: 1.5, max_wait: 604800}
  output:
    exit_code: "{{ poll.body.jobs[0].container.exitCode }}"
    log_stream: "{{ poll.body.jobs[0].container.logStreamName }}"
  cancel:
    url: v1/terminatejob
    json:
      jobId: "{{ remote_id }}"
      reason: Canceled through polld
