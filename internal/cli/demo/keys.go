package demo

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"imdp/internal/protocol"
	keypair "imdp/internal/protocol/identity"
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

func identityOf(party string) string { return party + ".key" }

func publicKeyOf(party string) string { return party + ".pub" }

// keyHolders says who gets which key.
type keyHolders struct {
	// tokens maps each token's file name to the parties that may know it. An agent that only serves has no local.token.
	tokens map[string][]string
	// publicKeys maps each party that has an identity to those who need its public key. The sidecars get one another's
	// from the directory.
	publicKeys map[string][]string
}

var exampleKeys = keyHolders{
	tokens: map[string][]string{
		tokenOf(governance):     {governance},
		tokenOf(identity):       {identity, IdentityAgent},
		tokenOf(analytics):      {analytics},
		tokenOf(runbook):        {runbook},
		tokenOf(AnalyticsAgent): {analytics, AnalyticsAgent},
		tokenOf(RunbookAgent):   {runbook, RunbookAgent},
	},
	publicKeys: map[string][]string{
		governance: {identity, analytics, runbook},
		identity:   {governance},
		analytics:  {governance},
		runbook:    {governance},
	},
}

// WriteKeys gives each party a folder in dir that holds its own private key and tokens, and the public keys that it
// needs. It keeps existing secrets, and copies a missing token from its other holder, so it is safe to run at every
// start.
func WriteKeys(dir string, mode fs.FileMode) error { return exampleKeys.write(dir, mode) }

func (h keyHolders) write(dir string, mode fs.FileMode) error {
	folders := keyFolders{dir, mode}
	for name, parties := range h.tokens {
		if _, err := folders.keep(name, rand.Text()+rand.Text(), parties...); err != nil {
			return err
		}
	}
	for party, others := range h.publicKeys {
		text, err := folders.keep(identityOf(party), keypair.Generate().Reveal(), party)
		if err != nil {
			return err
		}
		key, err := keypair.ParsePrivate(text)
		if err != nil {
			return fmt.Errorf("%s %w", filepath.Join(dir, party, identityOf(party)), err)
		}
		if err := folders.write(publicKeyOf(party), key.Public().String(), others); err != nil {
			return err
		}
	}
	return nil
}

// keyFolders is a folder for each party.
type keyFolders struct {
	dir  string
	mode fs.FileMode
}

// keep makes sure that each of the parties has the named secret, and returns it. If none has it yet, they get fresh.
func (f keyFolders) keep(name, fresh string, parties ...string) (string, error) {
	secret := fresh
	var lacking []string
	for _, party := range parties {
		switch held, err := os.ReadFile(filepath.Join(f.dir, party, name)); {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return "", err
		case len(bytes.TrimSpace(held)) > 0:
			secret = string(bytes.TrimSpace(held))
		default:
			lacking = append(lacking, party)
		}
	}
	return secret, f.write(name, secret, lacking)
}

func (f keyFolders) write(name, text string, parties []string) error {
	for _, party := range parties {
		folder := filepath.Join(f.dir, party)
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return err
		}
		err := renameio.WriteFile(filepath.Join(folder, name), []byte(text+"\n"), f.mode, renameio.WithTempDir(folder))
		if err != nil {
			return err
		}
	}
	return nil
}
