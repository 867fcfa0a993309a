name: wps
description: >-
  OGC Web Processing Service 1.0.0: executes a process and downloads the outputs that it gives by reference. base_url is
  the service's URL.
vars:
  - name: token
    description: Sent as a bearer token, if the server wants one.
    required: false

job:
  let:
    refusal: xml.ExceptionReport.Exception | many | first
    failure: xml.ExecuteResponse.Status.ProcessFailed.ExceptionReport.Exception | many | first
    percent: xml.ExecuteResponse.Status.ProcessStarted['@percentCompleted']

  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    url: ""
    headers:
      Content-Type: text/xml; charset=utf-8
  poll:
    url: "{{ submit.xml.ExecuteResponse['@statusLocation'] }}"
  # The word is the name of an element.
  status:
    from: (xml.ExecuteResponse.Status or {}) | list | select('startingwith', 'Process') | first
    succeeded: [ProcessSucceeded]
    failed: [ProcessFailed]

  rules:
    - phases: [submit, poll]
      codes: [200, 400, 503]
      when: xml.ExceptionReport.Exception['@exceptionCode'] == 'ServerBusy'
      then: throttled
    - phases: [submit, poll]
      codes: [200, 400]
      when: xml.ExceptionReport is defined
      then: error
      message: "{{ let.refusal.ExceptionText | many | join(' ') or let.refusal['@exceptionCode'] }}"
    - phases: [submit, poll]
      when: status == 'ProcessFailed'
      then: failed
      message: >-
        {{ let.failure.ExceptionText | many | join(' ') or let.failure['@exceptionCode']
        or 'the status is ProcessFailed' }}
    - phases: [submit]
      when: status == 'ProcessSucceeded'
      then: succeeded

  strategy: {initial_interval: 1, max_interval: 60, multiplier: 1.5, max_wait: 86400}
  progress: let.percent | int if let.percent

  fetch:
    - name: output
      for_each: poll.xml.ExecuteResponse.ProcessOutputs.Output | many | selectattr('Reference')
      request:
        url: "{{ item.Reference['@href'] }}"
        timeout: 120
