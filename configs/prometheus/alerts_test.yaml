# Run with: promtool test rules alerts_test.yaml
# Each alert is checked once while it must be quiet and once while it must fire.
rule_files: [alerts.yaml]
tests:
  - name: a store that stays down
    interval: 1m
    input_series:
      - series: 'imdp_store_healthy{job="imdp", instance="a"}'
        values: 1 0 1 0 0 0
    alert_rule_test:
      - {alertname: ImdpStoreUnhealthy, eval_time: 1m}
      - alertname: ImdpStoreUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: imdp, instance: a}
            exp_annotations:
              summary: "a cannot write to its store. Check the disk or the database."

  - name: a watch that stays down
    interval: 1m
    input_series:
      - series: 'imdp_watch_up{job="imdp", instance="a"}'
        values: 1 0 1 0x5
    alert_rule_test:
      - {alertname: ImdpWatchDown, eval_time: 3m}
      - alertname: ImdpWatchDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: imdp, instance: a}
            exp_annotations:
              summary: "a gets no directory and no order to stop. Run `imdp peers`."

  - name: an entry of the directory that stays unusable
    interval: 1m
    input_series:
      - series: 'imdp_directory_problems{job="imdp", instance="a"}'
        values: 0 1x10
    alert_rule_test:
      - {alertname: ImdpDirectoryUnusable, eval_time: 3m}
      - alertname: ImdpDirectoryUnusable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: imdp, instance: a}
            exp_annotations:
              summary: "a cannot use part of the directory. Run `imdp peers`."

  - name: a backlog that stays unreadable
    interval: 1m
    input_series:
      - series: 'imdp_backlog_readable{job="imdp", instance="a"}'
        values: 1 0x10
    alert_rule_test:
      - {alertname: ImdpBacklogUnreadable, eval_time: 3m}
      - alertname: ImdpBacklogUnreadable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: imdp, instance: a}
            exp_annotations:
              summary: "a cannot read its backlog, so the queue and delivery alerts cannot fire."

  - name: a result that is not delivered
    interval: 1m
    input_series:
      - series: 'imdp_owed_oldest_age_seconds{job="imdp", instance="a", kind="DELEGATE_RESULT"}'
        values: 0+60x10
    alert_rule_test:
      - {alertname: ImdpDeliveryStuck, eval_time: 5m}
      - alertname: ImdpDeliveryStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, kind: DELEGATE_RESULT, job: imdp, instance: a}
            exp_annotations:
              summary: "a has owed a DELEGATE_RESULT for over 5 minutes. See its log, or `imdp peers`."

  - name: the first abandoned message
    interval: 1m
    input_series:
      - series: 'imdp_abandoned_total{job="imdp", instance="a", kind="RECORD"}'
        values: 0 0 0 1 1
    alert_rule_test:
      - {alertname: ImdpMessagesAbandoned, eval_time: 2m}
      - alertname: ImdpMessagesAbandoned
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, kind: RECORD, job: imdp, instance: a}
            exp_annotations:
              summary: "a gave up delivering a RECORD. Its log says which."

  - name: timeouts count as failures and cancels do not
    interval: 1m
    input_series:
      - series: 'imdp_delegations_total{job="imdp", instance="a", delegate="b", capability="convert", status="SUCCESS"}'
        values: 0+10x50
      - series: 'imdp_delegations_total{job="imdp", instance="a", delegate="b", capability="convert",
          status="FAILED", code="CANCELLED"}'
        values: 0+10x50
      - series: 'imdp_delegations_total{job="imdp", instance="a", delegate="b", capability="convert",
          status="TIMEOUT", code="DEADLINE_EXCEEDED"}'
        values: 0x20 0+10x29
    alert_rule_test:
      - {alertname: ImdpDelegationsFailing, eval_time: 20m}
      - alertname: ImdpDelegationsFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: imdp, delegate: b, capability: convert}
            exp_annotations:
              summary: "Over 10% of convert delegations to b fail or time out."

  - name: governance is down
    interval: 1m
    input_series:
      - series: 'imdp_delegations_total{job="imdp", instance="a", delegate="b", capability="convert",
          status="REJECTED", code="GOVERNANCE_UNAVAILABLE"}'
        values: 1x5 2+1x10
    alert_rule_test:
      - {alertname: ImdpGovernanceUnavailable, eval_time: 5m}
      - alertname: ImdpGovernanceUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: imdp}
            exp_annotations:
              summary: "Delegations of imdp are refused because governance does not answer."

  - name: a queue that stays long
    interval: 1m
    input_series:
      - series: 'imdp_tasks_queued{job="imdp", instance="a", capability="convert"}'
        values: 2000x15
    alert_rule_test:
      - {alertname: ImdpQueueLong, eval_time: 5m}
      - alertname: ImdpQueueLong
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: imdp, capability: convert}
            exp_annotations:
              summary: "Over 1,000 convert tasks wait for the agent."

  - name: lasting overload, not one burst
    interval: 1m
    input_series:
      - series: 'imdp_shed_total{job="imdp", instance="a", limit="max_queue"}'
        values: 0 500x19 510+10x20
    alert_rule_test:
      - {alertname: ImdpShedding, eval_time: 12m}
      - alertname: ImdpShedding
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, limit: max_queue, job: imdp, instance: a}
            exp_annotations:
              summary: "a keeps refusing calls at its max_queue limit."

  - name: a peer with the wrong key
    interval: 1m
    input_series:
      - series: 'imdp_auth_failures_total{job="imdp", instance="a", listener="peer", cause="wrong_signature"}'
        values: 0+2x20
    alert_rule_test:
      - {alertname: ImdpAuthFailures, eval_time: 5m}
      - alertname: ImdpAuthFailures
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, listener: peer, cause: wrong_signature, job: imdp, instance: a}
            exp_annotations:
              summary: "Calls to a keep failing authentication (wrong_signature)."

  - name: a budget that stays nearly full, once for all replicas, and not for a passing reservation
    interval: 1m
    input_series:
      - series: 'imdp_budget_used_ratio{job="imdp", instance="g1", budget="per-user"}'
        values: 0.5 0.95 0.95 0.6 0.92x10
      - series: 'imdp_budget_used_ratio{job="imdp", instance="g2", budget="per-user"}'
        values: 0.5 0.95 0.95 0.6 0.92x10
      - series: 'imdp_budget_used_ratio{job="imdp", instance="g1", budget="teams"}'
        values: 0.89x14
    alert_rule_test:
      - {alertname: ImdpBudgetNearlySpent, eval_time: 7m}
      - alertname: ImdpBudgetNearlySpent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: imdp, budget: per-user}
            exp_annotations:
              summary: "An allowance of budget per-user is 92% used. Run `imdp usage --chart`."

  - name: denials for budget, not for other reasons
    interval: 1m
    input_series:
      - series: 'imdp_denials_total{job="imdp", instance="a", originator="c", reason="NO_RULE"}'
        values: 0+5x20
      - series: 'imdp_denials_total{job="imdp", instance="a", originator="c", reason="BUDGET"}'
        values: 1x5 2+1x10
    alert_rule_test:
      - {alertname: ImdpBudgetExhausted, eval_time: 5m}
      - alertname: ImdpBudgetExhausted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, originator: c}
            exp_annotations:
              summary: "c is being denied for lack of budget."

  - name: a policy that stays broken
    interval: 1m
    input_series:
      - series: 'imdp_reload_failed{job="imdp", instance="g", part="policy"}'
        values: 0 1 0 1 1 1
      - series: 'imdp_reload_failed{job="imdp", instance="g", part="config"}'
        values: 0x5
    alert_rule_test:
      - {alertname: ImdpReloadFailed, eval_time: 2m}
      - alertname: ImdpReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: imdp, instance: g, part: policy}
            exp_annotations:
              summary: "g cannot reload its policy. The old one is still in force."
