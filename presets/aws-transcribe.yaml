name: aws-transcribe
description: >-
  Amazon Transcribe: runs a transcription job and downloads its transcript. base_url is the region's endpoint, and the
  job needs an aws credential.
vars: []

job:
  let:
    links: poll.body.TranscriptionJob.Transcript
    # A job may have the redacted transcript alone.
    transcript: let.links.TranscriptFileUri or let.links.RedactedTranscriptFileUri
    # A link with no signature is to the caller's own bucket, which a key for Transcribe cannot read.
    in_own_bucket: let.transcript | capture('^(s3://|https://[^/]*amazonaws[.]com[^?]*$)')
    redacted_in_own_bucket: let.links.RedactedTranscriptFileUri | capture('^(s3://|https://[^/]*amazonaws[.]com[^?]*$)')

  submit:
    url: /
    headers:
      Content-Type: application/x-amz-json-1.1
      X-Amz-Target: Transcribe.StartTranscriptionJob
    fill:
      TranscriptionJobName: "{{ job_id }}"
  remote_id: "{{ submit.body.TranscriptionJob.TranscriptionJobName }}"
  poll:
    method: POST
    url: /
    headers:
      Content-Type: application/x-amz-json-1.1
      X-Amz-Target: Transcribe.GetTranscriptionJob
    json:
      TranscriptionJobName: "{{ remote_id }}"
  status:
    from: body.TranscriptionJob.TranscriptionJobStatus
    succeeded: [COMPLETED]
    failed: [FAILED]

  rules:
    - when: status == 'FAILED'
      then: failed
      message: "{{ body.TranscriptionJob.FailureReason or 'the status is FAILED' }}"
    # A file that is too long is a LimitExceededException too, and no wait helps it.
    - phases: [submit]
      codes: [400, 429]
      when: "'too long' in text"
      then: error
    # Throttling is a 400.
    - phases: [submit, poll]
      codes: [400]
      when: (body['__type'] ~ headers['x-amzn-errortype']) | capture('Throttl|LimitExceeded|TooManyRequests')
      then: throttled

  strategy: {initial_interval: 5, max_interval: 60, multiplier: 1.5, max_wait: 86400}

  fetch:
    - name: transcript
      when: outcome == 'succeeded' and not let.in_own_bucket
      request:
        url: "{{ let.transcript }}"
    - name: redacted
      when: >-
        outcome == 'succeeded' and let.links.TranscriptFileUri and let.links.RedactedTranscriptFileUri
        and not let.redacted_in_own_bucket
      request:
        url: "{{ let.links.RedactedTranscriptFileUri }}"
    - name: subtitles
      when: outcome == 'succeeded' and not let.in_own_bucket
      for_each: poll.body.TranscriptionJob.Subtitles.SubtitleFileUris or []
      request:
        url: "{{ item }}"

  output:
    language_code: "{{ poll.body.TranscriptionJob.LanguageCode }}"
    transcript_uri: "{{ let.transcript if let.in_own_bucket }}"
    redacted_transcript_uri: "{{ let.links.RedactedTranscriptFileUri if let.redacted_in_own_bucket }}"
