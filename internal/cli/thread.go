package cli

import (
	"context"
	"net/url"
	"slices"

	"imdp/internal/cli/explain"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
)

// This file is the part of `imdp explain` that finds the other turns of a conversation, oldest first.

// turnsAtSidecar returns the newest turns of d's conversation. Only d itself has its sub-delegations.
func turnsAtSidecar(ctx context.Context, c *clientCommand, d *agentapi.Delegation) ([]*explain.Hop, error) {
	if d.ConversationID == "" {
		// The sidecar is too old to have conversations.
		return nil, nil
	}
	var turns []*explain.Hop
	query := url.Values{"conversation_id": {string(d.ConversationID)}}
	for len(turns) < decision.MaxListedTurns {
		page, err := localclient.Get[agentapi.DelegationPage](ctx, c.client, "/v1/delegations?"+query.Encode())
		if err != nil {
			return nil, err
		}
		for _, summary := range page.Delegations {
			turn := &agentapi.Delegation{Summary: summary}
			if summary.DelegationID == d.DelegationID {
				turn = d
			}
			turns = append(turns, explain.FromDelegation(turn))
		}
		if page.NextCursor == "" {
			break
		}
		query.Set("cursor", page.NextCursor)
	}
	slices.Reverse(turns)
	return turns, nil
}

// turnsAtGovernance returns the turns of a hop's conversation, from the audit log. The ledger says which those are, so
// there are none once it has deleted the hop.
func turnsAtGovernance(ctx context.Context, c *clientCommand, of *explain.Hop) ([]*explain.Hop, error) {
	path := govapi.PathDelegations + "/" + url.PathEscape(string(of.DelegationID)) + "/turns?originator=" +
		url.QueryEscape(of.Originator)
	conversation, err := localclient.Get[decision.Conversation](ctx, c.client, path)
	if isNotFound(err) || err == nil && len(conversation.Turns) < 2 {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var turns []*explain.Hop
	chains := map[protocol.ID][]*explain.Hop{}
	for _, id := range conversation.Turns {
		if chains[id.Root()] == nil {
			entries, err := readChain(ctx, c, id)
			if err != nil {
				return nil, err
			}
			chains[id.Root()] = explain.FromAudit(entries)
		}
		for _, turn := range explain.Find(chains[id.Root()], id) {
			if turn.Originator == of.Originator {
				turns = append(turns, turn)
			}
		}
	}
	return turns, nil
}
