package pki

import (
	"testing"

	"github.com/batchd/batchd/api"
)

func FuzzToken(f *testing.F) {
	f.Add("\ufeff" + Token{api.Role_ROLE_AGENT, Hash(nil), "secret"}.String() + "\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if err != nil {
			return
		}
		if again, err := ParseToken(token.String()); err != nil || again.String() != token.String() || token.Secret == "" || token.Role == api.Role_ROLE_UNSPECIFIED {
			t.Fatalf("%q is read as %v, which is read as %v: %v", text, token, again, err)
		}
	})
}
