# Example alerts for imdp sidecars and the governance server. Tune the thresholds to your agents.
groups:
  - name: imdp
    rules:
      - alert: ImdpStoreUnhealthy
        expr: imdp_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store. Check the disk or the database."

      - alert: ImdpBacklogUnreadable
        expr: imdp_backlog_readable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read its backlog, so the queue and delivery alerts cannot fire."

      - alert: ImdpDeliveryStuck
        expr: imdp_owed_oldest_age_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has owed a {{ $labels.kind }} for over 5 minutes. See its log, or `imdp peers`."

      - alert: ImdpMessagesAbandoned
        expr: increase(imdp_abandoned_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gave up delivering a {{ $labels.kind }}. Its log says which."

      - alert: ImdpDelegationsFailing
        expr: |
          sum by (job, delegate, capability) (
            rate(imdp_delegations_total{status=~"FAILED|TIMEOUT", code!="CANCELLED"}[10m]))
            / sum by (job, delegate, capability) (rate(imdp_delegations_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of {{ $labels.capability }} delegations to {{ $labels.delegate }} fail or time out."

      - alert: ImdpGovernanceUnavailable
        expr: sum by (job) (rate(imdp_delegations_total{code="GOVERNANCE_UNAVAILABLE"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Delegations of {{ $labels.job }} are refused because governance does not answer."

      - alert: ImdpWatchDown
        expr: imdp_watch_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no directory and no order to stop. Run `imdp peers`."

      - alert: ImdpDirectoryUnusable
        expr: imdp_directory_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use part of the directory. Run `imdp peers`."

      - alert: ImdpQueueLong
        expr: max by (job, capability) (imdp_tasks_queued) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1,000 {{ $labels.capability }} tasks wait for the agent."

      - alert: ImdpShedding
        expr: rate(imdp_shed_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls at its {{ $labels.limit }} limit."

      - alert: ImdpAuthFailures
        expr: rate(imdp_auth_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.instance }} keep failing authentication ({{ $labels.cause }})."

      - alert: ImdpBudgetNearlySpent
        expr: max by (job, budget) (imdp_budget_used_ratio) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An allowance of budget {{ $labels.budget }} is {{ $value | humanizePercentage }} used. Run `imdp usage --chart`."

      - alert: ImdpBudgetExhausted
        expr: sum by (originator) (rate(imdp_denials_total{reason="BUDGET"}[5m])) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.originator }} is being denied for lack of budget."

      - alert: ImdpReloadFailed
        expr: imdp_reload_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reload its {{ $labels.part }}. The old one is still in force."
