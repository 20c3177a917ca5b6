package demo

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"imdp/internal/protocol"
)

// The parties of the example mesh, by their names in compose.yaml.
const (
	governance = protocol.GovernanceID

	identity  = "identity-service"
	analytics = "analytics-service"
	runbook   = "runbook-service"

	IdentityAgent  = "identity-agent"
	AnalyticsAgent = "analytics-agent"
	RunbookAgent   = "runbook-agent"
)

func tokenOf(party string) string { return party + ".token" }

// holders maps each secret's file name to the parties that may know it. No agent has a signing key, and an agent that
// only serves has no local.token.
func holders() map[string][]string {
	secrets := map[string][]string{
		tokenOf(governance):     {governance},
		tokenOf(identity):       {identity, IdentityAgent},
		tokenOf(analytics):      {analytics},
		tokenOf(runbook):        {runbook},
		tokenOf(AnalyticsAgent): {analytics, AnalyticsAgent},
		tokenOf(RunbookAgent):   {runbook, RunbookAgent},
	}
	for _, pair := range [][]string{
		{governance, identity}, {analytics, governance}, {governance, runbook},
		{analytics, identity}, {analytics, runbook},
	} {
		secrets[pair[0]+"--"+pair[1]] = pair
	}
	return secrets
}

// WriteKeys gives each party a folder in dir that holds only its own secrets. It keeps existing secrets, and copies a
// missing one from its other holder, so it is safe to run at every start.
func WriteKeys(dir string, mode fs.FileMode) error {
	for name, parties := range holders() {
		secret := []byte(rand.Text() + rand.Text() + "\n")
		var lacking []string
		for _, party := range parties {
			path := filepath.Join(dir, party, name)
			switch held, err := os.ReadFile(path); {
			case err != nil && !errors.Is(err, fs.ErrNotExist):
				return err
			case len(bytes.TrimSpace(held)) > 0:
				secret = held
			default:
				lacking = append(lacking, path)
			}
		}
		for _, path := range lacking {
			folder := filepath.Dir(path)
			if err := os.MkdirAll(folder, 0o700); err != nil {
				return err
			}
			if err := renameio.WriteFile(path, secret, mode, renameio.WithTempDir(folder)); err != nil {
				return err
			}
		}
	}
	return nil
}
