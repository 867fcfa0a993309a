name: gemini-batch
description: "Gemini Batch API: uploads files.input, if given, runs a batch, and fetches its file of responses."
vars:
  - name: token
    description: The API key, sent as x-goog-api-key.
    required: true
  - name: model
    description: The model, unless submit.url names it.
    required: false
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  let:
    responses_file: poll.body.response.responsesFile or poll.body.metadata.output.responsesFile

  base_url: https://generativelanguage.googleapis.com
  headers:
    x-goog-api-key: "{{ vars.token }}"
  # An upload takes two requests: the first gives the URL for the second.
  prepare:
    - name: start
      when: files.input
      request:
        url: upload/v1beta/files
        headers:
          X-Goog-Upload-Protocol: resumable
          X-Goog-Upload-Command: start
          X-Goog-Upload-Header-Content-Length: "{{ files.input.size }}"
          X-Goog-Upload-Header-Content-Type: application/jsonl
        json:
          file:
            displayName: "{{ files.input.name }}"
        idempotent: true
    - name: upload
      when: files.input
      request:
        url: "{{ steps.start.headers['x-goog-upload-url'] }}"
        headers:
          X-Goog-Upload-Command: upload, finalize
          X-Goog-Upload-Offset: "0"
        file: input
        timeout: 120
        idempotent: true
  submit:
    url: v1beta/models/{{ vars.model | replace('models/', '') }}:batchGenerateContent
    fill:
      batch:
        inputConfig:
          fileName: "{{ steps.upload.body.file.name }}"
        webhookConfig:
          uris: "{{ [callback_url] if vars.callback }}"
    timeout: 120
  remote_id: "{{ submit.body.name }}"
  poll:
    url: v1beta/batches/{{ remote_id | string | split('/') | last }}
    timeout: 120
  # The word comes behind BATCH_STATE_ or JOB_STATE_.
  status:
    from: >-
      body.metadata.state | split('_STATE_') | last if body.metadata.state
      else 'SUCCEEDED' if body.done and body.response is mapping
    succeeded: [SUCCEEDED]
    failed: [FAILED, EXPIRED]
    canceled: [CANCELLED]

  rules:
    - when: body.done and body.error.code == 1
      then: canceled
      message: "{{ body.error.message or 'the batch was cancelled' }}"
    - when: body.done and body.error and status != 'CANCELLED'
      then: failed
      message: "{{ body.error.message or body.error }}"
    - when: >-
        status == 'SUCCEEDED' and body.metadata.batchStats.failedRequestCount > 0
        and not body.metadata.batchStats.successfulRequestCount | int
      then: failed
      message: every request of the batch failed

  strategy: {initial_interval: 5, max_interval: 120, multiplier: 1.5, max_wait: 180000}
  progress: body.metadata.batchStats

  fetch:
    - name: responses
      when: let.responses_file
      request:
        url: v1beta/{{ let.responses_file | safe }}:download
        query:
          alt: media
        timeout: 120

  output:
    stats: "{{ poll.body.metadata.batchStats }}"
  cancel:
    url: "{{ poll.url | split('?') | first }}:cancel"
    json: {}
