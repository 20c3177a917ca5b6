package daemon

import (
	"net/http"

	"imdp/internal/platform/notify"
	"imdp/internal/platform/notify/webhook"
)

// SendNotifications begins to post the store's notifications to the receivers of `notify`, which reloads keep up to
// date. It must be called while the daemon is being built, before any event can happen.
func (d *Daemon) SendNotifications(queue *notify.Queue, transport http.RoundTripper) {
	opts := webhook.Options{Queue: queue, Transport: transport, Metrics: d.Metrics, Log: d.Log}
	d.webhooks = webhook.Start(opts, d.Config.Notify)
	d.OnClose(d.webhooks.Close)
}

// NotifyProblems describes the notifications that are overdue or were given up.
func (d *Daemon) NotifyProblems() []string { return d.webhooks.Problems() }
