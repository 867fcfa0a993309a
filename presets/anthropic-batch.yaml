name: anthropic-batch
description: "Anthropic Message Batches: runs a batch and fetches its results, whatever the outcome."
vars:
  - name: token
    description: The API key, sent as X-Api-Key.
    required: true

job:
  let:
    counts: body.request_counts
    batch_url: poll.url | split('?') | first

  base_url: https://api.anthropic.com
  headers:
    X-Api-Key: "{{ vars.token }}"
    anthropic-version: "2026-10-21"
  submit:
    url: v1/messages/batches
    timeout: 300
  remote_id: "{{ submit.body.id }}"
  poll:
    url: v1/messages/batches/{{ remote_id }}
  # There is no word for a failure or a cancel. The rules read them from the counts.
  status:
    from: body.processing_status
    succeeded: [ended]

  rules:
    - when: status == 'ended' and (body.cancel_initiated_at or let.counts.canceled > 0)
      then: canceled
      message: canceled after {{ let.counts.succeeded }} requests had succeeded
    - when: status == 'ended' and let.counts.succeeded == 0
      then: failed
      message: "no request succeeded: {{ let.counts.errored }} errored, {{ let.counts.expired }} expired"
    - when: status == 'ended' and (body.archived_at or (let.counts.succeeded > 0 and not body.results_url))
      then: error
      message: the batch ended, but its results are no longer available
    # No wait lifts a spending cap.
    - phases: [submit, poll, fetch]
      codes: [429]
      when: body.error.details.error_code == 'enforced_spend_limit_reached'
      then: error
    - phases: [submit, poll, fetch, cancel]
      codes: [529]
      when: body.error.type == 'overloaded_error'
      then: throttled

  strategy: {initial_interval: 5, max_interval: 60, multiplier: 1.5, max_wait: 93600}
  progress: let.counts

  fetch:
    # The link names Anthropic's own host. Behind a gateway, the same path is asked of base_url.
    - name: results
      when: poll.body.results_url
      request:
        url: >-
          {{ let.batch_url ~ '/results'
          if poll.body.results_url is startingwith('https://api.anthropic.com/v1/messages/batches/')
          else poll.body.results_url }}

  output:
    request_counts: "{{ poll.body.request_counts }}"
  cancel:
    url: "{{ let.batch_url }}/cancel"
