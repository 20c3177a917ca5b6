package meshtest

import (
	"imdp/internal/platform/config"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
	"imdp/internal/sidecar/govclient"
)

// GovernanceAs returns a client that signs as an app of a mesh with Spec.Identities. It passes through no proxy.
func (m *Mesh) GovernanceAs(appID string) *govclient.Client {
	self := signedhttp.Self{AppID: appID, Identity: []identity.Private{Identity(appID, 1)}}
	at := config.Endpoint{
		URL:        m.Governance.URL,
		PublicKeys: []identity.Public{Identity(protocol.GovernanceID, 1).Public()},
	}
	var server signedhttp.Directory
	server.Replace(self.Party(protocol.GovernanceID, at, nil))
	return govclient.New(&signedhttp.Client{Self: appID, Transport: m.Transport, MaxAnswer: 1 << 20}, &server)
}
