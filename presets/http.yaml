name: http
description: "Any URL that answers 202 while it works: waits for another 2xx, whatever the body says."
vars:
  - name: token
    description: Sent as a bearer token.
    required: false

job:
  headers:
    Authorization: Bearer {{ vars.token }}
  status:
    from: code

  rules:
    - codes: [202]
      then: pending
    # Some servers answer 200 before they have written the result.
    - codes: [200]
      when: not text and method != 'HEAD' and poll.code != 200
      then: pending
      message: the reply is empty, so it is asked for once more
    # The empty reply has not changed, so it is the result.
    - codes: [304]
      when: poll.code == 200
      then: succeeded
    - then: succeeded

  strategy: {initial_interval: 1, max_interval: 30, multiplier: 2, max_wait: 3600}
