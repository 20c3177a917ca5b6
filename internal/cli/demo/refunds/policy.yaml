
  - app_id: triage
    models: [small]
    may_delegate:
      - {id: drafts, to: refunds, capabilities: [draft_reply], context_types: []}
      - id: refunds
        to: refunds
        capabilities: [refund]
        context_types: [refund]
        when: facts.amount <= 10000
        approval: {when: facts.amount > 500, by: [finance], expires: 4h}
