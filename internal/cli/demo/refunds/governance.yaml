  - app_id: triage
    url: http://triage:8701
    public_keys: [file:/keys/triage.pub]
  - app_id: refunds
    url: http://refunds:8701
    public_keys: [file:/keys/refunds.pub]
operators:
  - {name: finance-lead, token: file:/keys/finance-lead.token, roles: [viewer], groups: [finance]}
