# The access policies of an invented shop, for the example agents to convert. docs/guides/demo.md gives the format.
account_id: "123456789012"
region: eu-west-1
policies:
  - name: finance-analysts
    allow:
      - {actions: [read, list], resource: "bucket:finance-reports"}
    deny:
      - {actions: [read], resource: "bucket:finance-reports/payroll/*"}
  - name: finance-controllers
    allow:
      - {actions: [read, write, list], resource: "bucket:finance-reports", when: {mfa: true}}
      - {actions: [read], resource: "table:ledger-*"}
  - name: payroll-clerks
    allow:
      - {actions: [read, write, list], resource: "bucket:finance-reports/payroll/*", when: {mfa: true}}
  - name: external-auditors
    allow:
      - {actions: [read, list], resource: "bucket:finance-reports/annual/*", when: {before: 2028-04-01, source_ip: 203.0.113.0/24}}
  - name: invoice-importer
    allow:
      - {actions: [read, delete, list], resource: "bucket:invoice-inbox"}
      - {actions: [write], resource: "table:invoices"}
      - {actions: [send], resource: "queue:invoice-checks"}
  - name: invoice-checker
    allow:
      - {actions: [receive], resource: "queue:invoice-checks"}
      - {actions: [read, write], resource: "table:invoices"}
  - name: billing-api
    allow:
      - {actions: [read, write], resource: "table:subscriptions"}
      - {actions: [read], resource: "secret:billing/payment-gateway"}
      - {actions: [publish], resource: "topic:billing-events"}
  - name: billing-dunning
    allow:
      - {actions: [read], resource: "table:subscriptions"}
      - {actions: [send], resource: "queue:outgoing-mail"}
  - name: refund-approvers
    allow:
      - {actions: [read], resource: "table:refunds"}
      - {actions: [invoke], resource: "function:issue-refund", when: {approved_by: finance-controllers}}
  - name: checkout-api
    allow:
      - {actions: [read, write], resource: "table:orders"}
      - {actions: [read, write, delete], resource: "table:carts"}
      - {actions: [publish], resource: "topic:order-events"}
  - name: order-fulfilment
    allow:
      - {actions: [receive], resource: "queue:orders-to-ship"}
      - {actions: [read, write], resource: "table:shipments"}
  - name: order-archiver
    allow:
      - {actions: [read, delete], resource: "table:orders"}
      - {actions: [write], resource: "bucket:order-archive"}
  - name: catalogue-api
    allow:
      - {actions: [read], resource: "table:products"}
      - {actions: [read], resource: "bucket:product-images"}
  - name: catalogue-editors
    allow:
      - {actions: [read, write], resource: "table:products"}
      - {actions: [read, write, delete, list], resource: "bucket:product-images/drafts/*"}
  - name: image-resizer
    allow:
      - {actions: [read], resource: "bucket:product-images/originals/*"}
      - {actions: [write], resource: "bucket:product-images/thumbnails/*"}
  - name: search-indexer
    allow:
      - {actions: [read], resource: "table:products"}
      - {actions: [receive], resource: "queue:product-changes"}
  - name: pricing-job
    allow:
      - {actions: [read, write], resource: "table:prices"}
      - {actions: [publish], resource: "topic:price-changes"}
  - name: stock-sync
    allow:
      - {actions: [read, write], resource: "table:stock-*"}
      - {actions: [read], resource: "secret:warehouse/api-key"}
  - name: warehouse-scanners
    allow:
      - {actions: [send], resource: "queue:stock-movements", when: {source_ip: 198.51.100.0/26}}
  - name: support-agents
    allow:
      - {actions: [read], resource: "table:orders", when: {mfa: true}}
      - {actions: [read], resource: "table:customers", when: {hours: "08:00-18:00"}}
  - name: support-leads
    allow:
      - {actions: [read, write], resource: "table:tickets", when: {mfa: true}}
      - {actions: [invoke], resource: "function:resend-receipt", when: {mfa: true}}
  - name: ticket-router
    allow:
      - {actions: [receive], resource: "queue:new-tickets"}
      - {actions: [write], resource: "table:tickets"}
  - name: mailer
    allow:
      - {actions: [receive], resource: "queue:outgoing-mail"}
      - {actions: [read], resource: "bucket:mail-templates"}
      - {actions: [read], resource: "secret:mail/smtp"}
  - name: marketing-designers
    allow:
      - {actions: [read, write, list], resource: "bucket:mail-templates"}
    deny:
      - {actions: [write], resource: "bucket:mail-templates/legal/*"}
  - name: marketing-analysts
    allow:
      - {actions: [read, list], resource: "bucket:data-lake/campaigns/*"}
      - {actions: [read], resource: "dashboard:campaign-results"}
  - name: campaign-scheduler
    allow:
      - {actions: [invoke], resource: "function:send-campaign"}
      - {actions: [read], resource: "table:audiences"}
  - name: data-engineers
    allow:
      - {actions: [read, write, delete, list], resource: "bucket:data-lake", when: {mfa: true}}
    deny:
      - {actions: [delete], resource: "bucket:data-lake/raw/*"}
  - name: data-scientists
    allow:
      - {actions: [read, list], resource: "bucket:data-lake/curated/*"}
      - {actions: [read, write, list], resource: "bucket:ml-experiments"}
  - name: nightly-etl
    allow:
      - {actions: [read], resource: "table:*"}
      - {actions: [write], resource: "bucket:data-lake/raw/*"}
    deny:
      - {actions: [read], resource: "table:employees"}
  - name: model-trainer
    allow:
      - {actions: [read, list], resource: "bucket:data-lake/features/*"}
      - {actions: [write], resource: "bucket:ml-models"}
  - name: recommendation-api
    allow:
      - {actions: [read], resource: "bucket:ml-models/released/*"}
      - {actions: [read], resource: "table:products"}
  - name: research-partners
    allow:
      - {actions: [read, list], resource: "bucket:data-lake/curated/*"}
    deny:
      - {actions: [read], resource: "label:personal-data"}
  - name: hr-managers
    allow:
      - {actions: [read, write], resource: "table:employees", when: {mfa: true}}
      - {actions: [read, write, list], resource: "bucket:hr-documents", when: {mfa: true}}
  - name: recruiters
    allow:
      - {actions: [read, write, list], resource: "bucket:hr-documents/candidates/*", when: {mfa: true}}
  - name: summer-interns
    allow:
      - {actions: [read, list], resource: "bucket:engineering-docs", when: {before: 2027-09-01}}
  - name: developers
    allow:
      - {actions: [read, list], resource: "bucket:build-artifacts"}
      - {actions: [invoke], resource: "function:staging-*"}
      - {actions: [read], resource: "secret:staging/*"}
  - name: ci-builder
    allow:
      - {actions: [read, write, list], resource: "bucket:build-artifacts"}
    deny:
      - {actions: [write], resource: "bucket:build-artifacts/releases/*"}
  - name: release-managers
    allow:
      - {actions: [read, write, list], resource: "bucket:build-artifacts/releases/*", when: {mfa: true}}
      - {actions: [invoke], resource: "function:deploy-production", when: {mfa: true}}
  - name: on-call-engineers
    allow:
      - {actions: [read, list], resource: "bucket:service-logs"}
      - {actions: [receive], resource: "queue:dead-letters-*", when: {mfa: true}}
  - name: log-shipper
    allow:
      - {actions: [write], resource: "bucket:service-logs"}
  - name: alert-dispatcher
    allow:
      - {actions: [publish], resource: "topic:on-call-pages"}
      - {actions: [read], resource: "secret:paging/api-key"}
  - name: backup-job
    allow:
      - {actions: [read], resource: "table:*"}
      - {actions: [write], resource: "bucket:backups"}
    deny:
      - {actions: [delete], resource: "bucket:backups"}
  - name: restore-operators
    allow:
      - {actions: [read, list], resource: "bucket:backups", when: {mfa: true}}
      - {actions: [invoke], resource: "function:restore-table", when: {mfa: true}}
  - name: secret-rotator
    allow:
      - {actions: [read, write], resource: "secret:production/*"}
  - name: security-reviewers
    allow:
      - {actions: [read, list], resource: "bucket:audit-trail", when: {mfa: true}}
    deny:
      - {actions: [write, delete], resource: "bucket:audit-trail"}
  - name: privacy-officers
    allow:
      - {actions: [read, delete], resource: "table:customers", when: {mfa: true}}
      - {actions: [invoke], resource: "function:erase-customer", when: {mfa: true}}
  - name: break-glass-admins
    allow:
      - {actions: ["*"], resource: "table:*", when: {mfa: true}}
      - {actions: ["*"], resource: "secret:*", when: {mfa: true}}
