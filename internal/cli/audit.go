package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

func newAuditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Export or verify the governance server's audit log, or erase a user from it",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	server := addConnection(cmd)
	cmd.AddCommand(newAuditExportCommand(server), newAuditVerifyCommand(server), newEraseUserCommand(server))
	return cmd
}

func newAuditExportCommand(server *connection) *cobra.Command {
	return &cobra.Command{
		Use:     "export --config FILE",
		Short:   "Write the whole audit log as JSON Lines",
		Long:    "Write the whole audit log to standard output as JSON Lines, and its head to standard error.",
		Example: "  imdp audit export --config governance.yaml > audit.jsonl",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
			head, err := readAuditLog(cmd.Context(), server, func(entry []byte) error {
				_, _ = out.Write(entry) // The writer keeps its first error.
				return out.WriteByte('\n')
			})
			err = cmp.Or(err, out.Flush())
			if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "Exported %s\n", describeAuditHead(head))
			}
			return err
		},
	}
}

func newAuditVerifyCommand(server *connection) *cobra.Command {
	var known string
	cmd := &cobra.Command{
		Use:   "verify [FILE|-]",
		Short: "Name the first altered or missing entry of an export, or of the live log",
		Long: `Check the hash chain of an export (FILE, or - for standard input) or of the live log (--config).

A chain that was cut off, or rewritten from some entry on, is whole in itself. To detect
that, keep the head that this command prints somewhere else, and give it later as --head.

The exit status is 0 if the log is whole, 1 if not, and 8 if the server cannot be reached.`,
		Example: "  imdp audit verify audit.jsonl\n  imdp audit verify --config governance.yaml --head HASH",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// An empty --head is most likely an unset shell variable. It is refused, so that the check is not skipped.
			hash, err := hex.DecodeString(known)
			if cmd.Flags().Changed("head") && (err != nil || len(hash) != sha256.Size) {
				return errors.New("--head must be an entry's hash: 64 hexadecimal digits")
			}
			v := &audit.Verifier{Known: strings.ToLower(known)}
			switch {
			case len(args) > 0 && cmd.Flags().Changed("config"):
				return errors.New("give either an export (FILE, or - for standard input) or --config for the live " +
					"log, not both")
			case len(args) == 0:
				err = verifyLiveLog(cmd.Context(), v, server)
			default:
				err = verifyExport(v, args[0], cmd.InOrStdin())
			}
			err = cmp.Or(err, v.Finish())
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "The chain is whole: %s\n", describeAuditHead(v.Head))
			if known != "" {
				fmt.Fprintf(cmd.OutOrStdout(), "The given head is entry %d, so nothing up to it has changed.\n",
					v.KnownSeq)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&known, "head", "", "the `HASH` of a head noted earlier, which the log must still contain")
	return cmd
}

func verifyLiveLog(ctx context.Context, v *audit.Verifier, server *connection) error {
	head, err := readAuditLog(ctx, server, v.Check)
	if err == nil && head != v.Head {
		return fmt.Errorf("the log ends at entry %d, which is not the server's head (entry %d): "+
			"what followed is missing, or it was rewritten", v.Head.Seq, head.Seq)
	}
	return err
}

func verifyExport(v *audit.Verifier, name string, export io.Reader) error {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		export = file
	}
	if err := v.CheckExport(export); err != nil || v.Head.Seq > 0 {
		return err
	}
	// A failed export leaves an empty file too.
	return errors.New("the export is empty, so there is nothing to verify")
}

func describeAuditHead(head audit.Head) string {
	if head.Seq == 0 {
		return "no entries"
	}
	return english.Plural(int(head.Seq), "entry", "entries") + ", head " + protocol.Label(head.Hash)
}

func newEraseUserCommand(server *connection) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "erase-user USER_ID --config FILE",
		Short: "Remove a user's id from the audit log, the ledger and usage",
		Long: `Remove a user's id from the governance server's store, for good. The entries stay,
and the chain still verifies. The exit status is 1 if the store holds no such user.`,
		Example: "  imdp audit erase-user u-1042 --config governance.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseEmptyFlags(cmd.Flags()); err != nil {
				return err
			}
			client, err := server.client()
			if err != nil {
				return err
			}
			answer, err := localclient.Post[govapi.EraseAnswer](cmd.Context(), client, govapi.PathEraseUser,
				govapi.EraseRequest{UserID: args[0], Reason: reason})
			if err != nil {
				return auditFault(server, client, err)
			}
			if !answer.Erased {
				return errors.New("the store holds no such user: the id is spelt otherwise, or is erased already")
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Erased. Earlier exports and backups still hold the id.")
			return nil
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", reasonUsage+"; do not put the user's id in it")
	return cmd
}

// readAuditLog calls each with the JSON of every entry. It returns the head that the server reported with the last
// page.
func readAuditLog(ctx context.Context, server *connection, each func(entry []byte) error) (audit.Head, error) {
	client, err := server.client()
	if err != nil {
		return audit.Head{}, err
	}
	var head audit.Head
	query := url.Values{"limit": {strconv.Itoa(govapi.MaxPage)}}
	next := func(page *audit.Page[protocol.Raw]) int64 { return page.Next }
	for page, err := range pagesOf(ctx, client, govapi.PathAudit, query, next) {
		if err != nil {
			return audit.Head{}, auditFault(server, client, err)
		}
		for _, entry := range page.Entries {
			if err := each(entry); err != nil {
				return audit.Head{}, err
			}
		}
		head = page.Head
	}
	return head, nil
}

// auditFault puts the error of an audit command's call in terms of the command line.
func auditFault(server *connection, client *localclient.Client, err error) error {
	if isNotFound(err) {
		return notGovernance(client)
	}
	message := plain.Line(err.Error())
	if _, down := errors.AsType[*localclient.UnreachableError](err); down {
		message += "; is `imdp governance` running?"
	} else if refusal := protocol.AsError(err); refusal == nil || !refusal.Retryable {
		return errors.New(message)
	}
	fmt.Fprintln(server.cmd.ErrOrStderr(), "imdp:", message)
	return exitUnreachable
}
