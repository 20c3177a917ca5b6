package protocol

// EventType names something that a daemon can send a notification about. It is not part of the RFC.
type EventType string

// The event types.
const (
	EventApprovalRequested EventType = "approval.requested"
	EventBudgetExhausted   EventType = "budget.exhausted"
	EventDelegationEnded   EventType = "delegation.ended"
)

// TypeNotification stands for notifications in the metrics of owed messages. No message on the wire has this type.
const TypeNotification MessageType = "NOTIFICATION"
