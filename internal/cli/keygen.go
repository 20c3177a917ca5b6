package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"imdp/internal/platform/plain"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/identity"
)

const maxKeyFileSize = 64 << 10

func newKeygenCommand() *cobra.Command {
	var existing bool
	cmd := &cobra.Command{
		Use:   "keygen FILE",
		Short: "Make an identity, and print its public key",
		Long: "Write a new private key to FILE, which must be new and which only its owner can read, and print the\n" +
			"public key. Name FILE under `identity`, and give the public key to the other side's `public_keys`.",
		Example: "  imdp keygen keys/refunds.key\n  imdp keygen --public keys/refunds.key",
		Args:    oneArgument("one file for the private key"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := args[0]
			if identity.HoldsPrivate(path) {
				return errors.New("give the path of the key's file, not the key itself")
			}
			if path == "-" {
				return errors.New(
					"give the path of a file; a private key is never printed, nor read from standard input",
				)
			}
			obtain := createIdentity
			if existing {
				obtain = readIdentity
			}
			private, err := obtain(path)
			if err != nil {
				return fmt.Errorf("%s %w", plain.Line(path), err)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), private.Public())
			return err
		},
	}
	cmd.Flags().BoolVar(&existing, "public", false, "print the public key of an existing FILE, and write nothing")
	return cmd
}

func readIdentity(path string) (identity.Private, error) {
	text, err := yamlfile.ReadBytes(path, maxKeyFileSize)
	if err != nil {
		return identity.Private{}, err
	}
	return identity.ParsePrivate(string(text))
}

func createIdentity(path string) (identity.Private, error) {
	private := identity.Generate()
	switch err := writeNewSecret(path, private.Reveal()+"\n"); {
	case errors.Is(err, fs.ErrExist):
		return private, errors.New("exists already, and is never overwritten; --public prints its public key")
	case err != nil:
		return private, fmt.Errorf("cannot be written: %w", err)
	}
	return private, nil
}

// writeNewSecret creates a file that only its owner can read. It leaves no file behind if it fails.
func writeNewSecret(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
