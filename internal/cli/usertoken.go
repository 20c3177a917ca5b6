package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const userTokenVariable = "IMDP_USER_TOKEN"

// userTokenSource finds the user's token in a file or a variable. It is never an argument, because other users of the
// machine can read those.
type userTokenSource struct{ file string }

func (s *userTokenSource) addFlag(flags *pflag.FlagSet) {
	flags.StringVar(&s.file, "user-token-file", "",
		"a `FILE` with the JWT of the person on whose behalf it is done (or put the JWT in "+userTokenVariable+")")
}

// read returns "" if there is no source. An empty source is an error, so that a failed sign-in does not turn into work
// for an unverified user.
func (s *userTokenSource) read() (protocol.UserToken, error) {
	source := userTokenVariable
	text, set := os.LookupEnv(userTokenVariable)
	if s.file != "" {
		// The path is not shown, because someone may have given the token in its place.
		source = "--user-token-file"
		data, err := yamlfile.ReadBytes(s.file, 2*protocol.MaxUserToken)
		if err != nil {
			return "", fmt.Errorf("%s %w", source, err)
		}
		text = string(data)
	} else if !set {
		return "", nil
	}
	var lines []string
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	token := protocol.UserToken(strings.Join(lines, "\n"))
	if token == "" {
		return "", errors.New(source + " holds no token")
	}
	if malformed := token.Validate(); malformed != nil {
		return "", fmt.Errorf("%s: %s", source, malformed.Message)
	}
	return token, nil
}
