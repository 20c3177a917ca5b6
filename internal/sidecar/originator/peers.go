package originator

import (
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// Peers says how the last call to each peer and to governance went, and which keys are in use.
func (s *Service) Peers() agentapi.Peers {
	peers := agentapi.Peers{Governance: describe(s.opts.Governance.Server())}
	for _, party := range s.opts.Peers.Peers.All() {
		peers.Peers = append(peers.Peers, describe(party))
	}
	return peers
}

func describe(party *signedhttp.Party) agentapi.Peer {
	peer := agentapi.Peer{AppID: party.AppID, URL: party.URL}
	signing := party.SigningKey()
	for _, key := range party.Keys {
		described := agentapi.PeerKey{
			Fingerprint:  key.Fingerprint(),
			Signs:        key == signing,
			LastReceived: key.LastReceived(),
			LastSent:     key.LastSent(),
		}
		if key.From != nil {
			described.Identity = &key.From.Own
			described.PublicKey = &key.From.Theirs
		}
		peer.Keys = append(peer.Keys, described)
	}
	if last := party.LastContact(); last != nil {
		peer.Reachable = new(last.Err == nil)
		peer.LastContact = last.At.UTC()
		if last.Err != nil {
			peer.LastError = last.Err.Error()
		}
	}
	return peer
}

// lastError says why the last call to a party failed. It is empty if that call succeeded, or if the party is nil.
func lastError(party *signedhttp.Party) string {
	if party == nil {
		return ""
	}
	last := party.LastContact()
	if last == nil || last.Err == nil {
		return ""
	}
	return protocol.Clip(last.Err.Error(), maxReasonLength)
}
