capabilities:
  - capability_id: refund
    description: Pay back an order.
    input_context_types:
      - context_type: refund
        schema_version: "1.0"
        schema:
          type: object
          required: [order_id, amount]
          properties:
            order_id: {type: string}
            amount: {type: number, exclusiveMinimum: 0}
    output_context_type: {context_type: receipt, schema_version: "1.0"}
    facts: {amount: /refund/amount, order: /refund/order_id}
    max_tokens: 0
    run:
      http: http://refunds-agent:9000/task
      token: file:/keys/refunds-agent.token
  - capability_id: draft_reply
    description: Draft a reply to a customer, with a model.
    input_context_types: []
    output_context_type: {context_type: draft, schema_version: "1.0"}
    max_tokens: 2000
    run:
      http: http://refunds-agent:9000/task
      token: file:/keys/refunds-agent.token
