package config

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/identity"
)

// MinSecretLength is the fewest characters of a key or a token.
const MinSecretLength = 32

const (
	maxSecretFileSize = 64 << 10
	hidden            = "[secret]"
)

// Secret is a resolved key or token. It prints and marshals as [secret]; string(s) is its value.
type Secret string

func (Secret) String() string { return hidden }

// Format hides the value from every formatting verb, even a wrong one such as %d.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText hides the value from JSON, YAML and logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// Resolver reads the values that refer to something outside a file, such as secrets and URLs. It remembers which files
// it opened, so that they can be watched for changes.
type Resolver struct {
	AllowPlaintext bool
	files          []string
}

// Files lists the given file and every file that was opened, without repeats.
func (r *Resolver) Files(own string) []string {
	return append([]string{own}, slices.Compact(slices.Sorted(slices.Values(r.files)))...)
}

// IsReference reports whether text points to a value outside the file, as file:PATH or env:NAME.
func IsReference(text string) bool {
	return strings.HasPrefix(text, "file:") || strings.HasPrefix(text, "env:")
}

// Text returns the trimmed content of the file or variable that the value refers to. If the value is not a reference,
// Text returns the value itself.
func (r *Resolver) Text(v yamlfile.Value) string {
	text := v.Text()
	var source string
	if path, ok := strings.CutPrefix(text, "file:"); ok {
		source = v.Abs(path)
		r.files = append(r.files, source)
		data, err := yamlfile.ReadBytes(source, maxSecretFileSize)
		if err != nil {
			v.Problem("%s %v; paths are relative to the file that names them", v.Shown(source), err)
		}
		text = string(data)
	} else if name, ok := strings.CutPrefix(text, "env:"); ok {
		source = "the variable " + name
		text, ok = os.LookupEnv(name)
		if !ok {
			v.Problem("%s is not set; export it, or use file:PATH", source)
		}
	} else {
		return text
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		v.Problem("%s does not hold UTF-8 text; save it as UTF-8, and write random bytes as hex", source)
	}
	return trim(text)
}

// Token reads a bearer token that has minLength characters or more. It returns "" if there is none.
func (r *Resolver) Token(v yamlfile.Value, minLength int) Secret {
	token := r.secret(v, minLength)
	if strings.ContainsFunc(string(token), unicode.IsControl) {
		v.Problem("must be one line, since it travels in a header")
	}
	return token
}

func (r *Resolver) secret(v yamlfile.Value, minLength int) Secret {
	if !v.IsSet() {
		return ""
	}
	// A value that comes from a variable is not written in the file, so it may be the secret itself.
	if !v.Overridden() && !IsReference(v.Text()) {
		v.Problem("must be file:PATH or env:NAME, with no space after the colon; " +
			"a secret is never written in this file")
		return ""
	}
	secret := trim(r.Text(v))
	if identity.HoldsPrivate(secret) {
		v.Problem("is a private key, which is never shared; name it under `identity`")
	} else if _, err := identity.ParsePublic(secret); err == nil {
		v.Problem("is a public key, which is no secret; list it under `public_keys`")
	}
	if n := utf8.RuneCountInString(secret); n < minLength {
		v.Problem("has %d characters and needs at least %d; `openssl rand -hex 32` makes a good secret", n, minLength)
	}
	return Secret(secret)
}

func trim(s string) string { return strings.TrimSpace(strings.TrimPrefix(s, "\ufeff")) }

// holder is the setting through which a party knows a secret.
type holder struct{ party, key string }

// claim refuses a secret that another party knows too, because each could then pose as the other.
func (l *loader) claim(v yamlfile.Value, secret Secret, party string) Secret {
	if first, ok := l.holders[secret]; !ok {
		l.holders[secret] = holder{party, v.Key()}
	} else if secret != "" && first.party != party {
		v.Problem("is the same secret as %s, so one party could pose as the other; give each its own", first.key)
	}
	return secret
}

func (l *loader) token(key string) Secret {
	v := l.setting(key)
	return l.claim(v, l.Token(v, MinSecretLength), key)
}

func (l *loader) keys(list yamlfile.Value) []Secret {
	var keys []Secret
	for _, v := range list.List() {
		keys = append(keys,
			l.claim(v, l.secret(v.Required("write file:PATH or env:NAME"), MinSecretLength), list.Key()))
	}
	return keys
}
