package originator

import (
	"context"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// Watch is the sidecar's long poll to governance, which brings the directory of peers.
type Watch interface {
	Status() agentapi.Watch
	// AwaitDirectory returns an error if the first directory is still missing after a brief wait.
	AwaitDirectory(context.Context) *protocol.Error
}

// awaitPeers returns a retryable error while the sidecar cannot know whether it has the given peer. The id is empty
// for a caller that needs all peers.
func (s *Service) awaitPeers(ctx context.Context, appID string) *protocol.Error {
	if s.opts.Peers.Peers.Find(appID) != nil {
		return nil
	}
	return s.opts.Watch.AwaitDirectory(ctx)
}

// Peers says how the last call to each peer and to governance went, and which keys are in use.
func (s *Service) Peers() agentapi.Peers {
	peers := agentapi.Peers{Governance: describe(s.opts.Governance.Server()), Watch: new(s.opts.Watch.Status())}
	for _, party := range s.opts.Peers.Peers.All() {
		peer := describe(party)
		if party.FromDirectory {
			peer.Source = agentapi.FromDirectory
		} else if party.Keys[len(party.Keys)-1].From != nil {
			peer.Source = agentapi.FromBoth
		}
		peers.Peers = append(peers.Peers, peer)
	}
	return peers
}

func describe(party *signedhttp.Party) agentapi.Peer {
	peer := agentapi.Peer{AppID: party.AppID, URL: party.URL, Source: agentapi.FromConfig}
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
