name: assemblyai
description: "AssemblyAI transcripts: uploads files.input, if given. The transcript comes with the last status."
vars:
  - name: token
    description: The API key, sent bare in Authorization.
    required: true
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  base_url: https://api.assemblyai.com
  headers:
    Authorization: "{{ vars.token }}"
  prepare:
    - name: upload
      when: files.input
      request:
        url: v2/upload
        headers:
          Content-Type: application/octet-stream
        file: input
        timeout: 120
        idempotent: true
  submit:
    url: v2/transcript
    fill:
      audio_url: "{{ steps.upload.body.upload_url }}"
      webhook_url: "{{ callback_url if vars.callback }}"
  remote_id: "{{ submit.body.id }}"
  poll:
    url: v2/transcript/{{ remote_id }}
  status:
    from: body.status
    succeeded: [completed]
    failed: [error]

  rules:
    - when: status == 'error'
      then: failed
      message: "{{ body.error }}"
    # A deleted transcript is still `completed`.
    - when: body.audio_url == 'http://deleted_by_user'
      then: error
      message: the transcript has been deleted
    # The rate limit is a 403.
    - phases: [prepare, submit, poll]
      codes: [403]
      when: not text | capture('(?i)access|permission|invalid|balance')
      then: throttled

  strategy: {initial_interval: 3, max_interval: 30, multiplier: 1.5, max_wait: 21600}
  output:
    text: "{{ poll.body.text }}"
    language_code: "{{ poll.body.language_code }}"
    audio_duration: "{{ poll.body.audio_duration }}"
