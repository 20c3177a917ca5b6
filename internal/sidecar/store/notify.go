package store

import (
	"fmt"
	"slices"

	"imdp/internal/platform/notify"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// delegationEnded is the data of the event delegation.ended.
type delegationEnded struct {
	DelegationID protocol.ID         `json:"delegation_id"`
	Originator   string              `json:"originator"`
	Sender       string              `json:"sender"`
	Delegate     string              `json:"delegate,omitzero"`
	CapabilityID string              `json:"capability_id"`
	Status       protocol.Status     `json:"status"`
	Code         protocol.Code       `json:"code,omitzero"`
	ReasonCode   protocol.ReasonCode `json:"reason_code,omitzero"`
	DurationMS   int64               `json:"duration_ms"`
}

// notifiesEnds reports whether a receiver wants delegation.ended. Only then does an end need a transaction.
func (s *Store) notifiesEnds() bool { return s.Notifications.Wanted(protocol.EventDelegationEnded) }

// notifyEnd adds the notifications of an end to the transaction that stores it.
func (s *Store) notifyEnd(tx sqldb.Tx, d *Delegation) {
	if s.notifiesEnds() {
		s.Notifications.Add(tx, endedEvent(d))
	}
}

// wakeNotifications must follow the commit of a transaction that may have called notifyEnd.
func (s *Store) wakeNotifications() {
	if s.notifiesEnds() {
		s.Notifications.Added.Raise()
	}
}

func endedEvent(d *Delegation) notify.Event {
	data := delegationEnded{
		DelegationID: d.ID,
		Originator:   d.Originator,
		Sender:       d.Chain().Sender(),
		Delegate:     d.Delegate,
		CapabilityID: d.CapabilityID,
		Status:       d.Status,
		Code:         d.ErrorCode(),
		DurationMS:   d.DurationMS,
	}
	// Any other reason code is an agent's text.
	if d.Error != nil && slices.Contains(protocol.ReasonCodes, d.Error.ReasonCode) {
		data.ReasonCode = d.Error.ReasonCode
	}
	text := fmt.Sprintf("Delegation %s of %s from %s",
		notify.QuoteID(d.ID), notify.Quote(d.CapabilityID), notify.Quote(data.Sender))
	if d.Delegate != "" {
		text += " to " + notify.Quote(d.Delegate)
	}
	switch {
	case d.Question != nil:
		text += " ended with a question"
	case data.Code != "":
		text += " ended " + string(d.Status) + ": " + notify.Quote(string(data.Code))
	default:
		text += " ended " + string(d.Status)
	}
	if data.ReasonCode != "" {
		text += " " + notify.Quote(string(data.ReasonCode))
	}
	return notify.Event{Type: protocol.EventDelegationEnded, Timestamp: d.EndedAt, Text: text, Data: data}
}
