package originator

import (
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
)

// Peers says how the last call to each party went, and which keys are in use.
func (s *Service) Peers() agentapi.Peers {
	peers := agentapi.Peers{Governance: describe(s.opts.Governance.Server())}
	for _, party := range s.opts.Peers.Peers.All() {
		peers.Peers = append(peers.Peers, describe(party))
	}
	return peers
}

func describe(party *signedhttp.Party) agentapi.Peer {
	peer := agentapi.Peer{AppID: party.AppID, URL: party.URL}
	for i, key := range party.Keys {
		peer.Keys = append(
			peer.Keys,
			agentapi.PeerKey{
				Fingerprint:  key.Fingerprint(),
				Signs:        i == 0,
				LastReceived: key.LastReceived(),
				LastSent:     key.LastSent(),
			},
		)
	}
	if last := party.LastContact(); last != nil {
		peer.Reachable, peer.LastContact = new(last.Err == nil), last.At.UTC()
		if last.Err != nil {
			peer.LastError = last.Err.Error()
		}
	}
	return peer
}
