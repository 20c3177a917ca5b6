
  - app_id: triage
    may_delegate:
      - id: refunds
        to: refunds
        capabilities: [refund]
        context_types: [refund]
        when: facts.amount <= 10000
        approval: {when: facts.amount > 500, by: [finance], expires: 4h}
