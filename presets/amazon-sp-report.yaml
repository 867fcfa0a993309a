name: amazon-sp-report
description: "Amazon Selling Partner API reports: requests one and downloads its document."
vars:
  - name: token
    description: A Login with Amazon access token, sent as x-amz-access-token.
    required: true

job:
  base_url: https://sellingpartnerapi-na.amazon.com
  headers:
    x-amz-access-token: "{{ vars.token }}"
  submit:
    url: reports/2021-06-30/reports
  remote_id: "{{ submit.body.reportId }}"
  poll:
    url: reports/2021-06-30/reports/{{ remote_id }}
  status:
    from: body.processingStatus
    succeeded: [DONE]
    failed: [FATAL]
    canceled: [CANCELLED]

  rules:
    - when: status == 'CANCELLED'
      then: canceled
      message: the report was cancelled, on request or because there is no data to report
    - when: status == 'DONE' and not body.reportDocumentId
      then: error
      message: the report is done, but names no document
    # Amazon refuses an expired token with 403, not 401.
    - phases: [submit, poll, fetch, cancel]
      codes: [403]
      when: "'access token you provided has expired' in text"
      then: renew
      message: the access token has expired

  strategy: {initial_interval: 15, max_interval: 120, multiplier: 1.5, max_wait: 86400}

  fetch:
    # A FATAL report may have a document too, which says why.
    - name: document
      when: poll.body.reportDocumentId
      request:
        url: "{{ poll.url | capture('^([^?]*)/reports/') }}/documents/{{ poll.body.reportDocumentId }}"
    # The link lasts five minutes, and needs no token.
    - name: report
      from: document
      when: "true"
      request:
        url: "{{ source.body.url }}"
        timeout: 120

  output:
    report_type: "{{ poll.body.reportType }}"
    document_id: "{{ poll.body.reportDocumentId }}"
  cancel:
    method: DELETE
    url: "{{ poll.url | split('?') | first }}"
