package e2e

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/batchd/batchd/"

// mayImport gives, for each top directory, what it may import beside itself and api.
var mayImport = map[string][]string{
	"api":    {},
	"pbs":    {},
	"gossip": {},
	"fsm":    {},
	"sched":  {"fsm"},
	"server": {"sched", "fsm", "gossip"},
	"agent":  {"gossip"},
	"cmd":    {"server", "agent", "pbs", "fsm/policy", "sched/sim"},
}

// impure is the packages through which fsm and sched could reach the world outside. Those of api do I/O.
var impure = []string{"os", "net", "syscall", "io/ioutil", "log", "context", "crypto/rand", "golang.org/x/sys", "golang.org/x/sync",
	module + "api/account", module + "api/client", module + "api/host"}

// impureName reports whether a name in an otherwise pure package reads a clock, a file or unseeded randomness.
func impureName(pkg, name string) bool {
	switch pkg {
	case "time":
		return slices.Contains([]string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker", "Local", "LoadLocation"}, name)
	case "math/rand", "math/rand/v2":
		return !strings.HasPrefix(name, "New") && !slices.Contains([]string{"Rand", "Source", "PCG", "ChaCha8"}, name)
	case "hash/maphash":
		return name == "MakeSeed"
	}
	return false
}

func within(pkg string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(pkg+"/", root+"/") })
}

// breaches lists how the source of a file, named from the top of the module, breaks the rules.
func breaches(name string, file *ast.File) (found []string) {
	top, _, _ := strings.Cut(name, "/")
	allowed, known := mayImport[top]
	if !known {
		return []string{"is outside the layout"}
	}
	pure := top == "fsm" || top == "sched"
	imported := map[string]string{}
	for _, spec := range file.Imports {
		pkg, _ := strconv.Unquote(spec.Path.Value)
		own, ours := strings.CutPrefix(pkg, module)
		if ours && !within(own, top, "api") && !within(own, allowed...) || pure && within(pkg, impure...) {
			found = append(found, "imports "+pkg)
		}
		local := path.Base(strings.TrimSuffix(pkg, "/v2"))
		if spec.Name != nil {
			local = spec.Name.Name
		}
		imported[local] = pkg
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GoStmt:
			if pure {
				found = append(found, "starts a goroutine")
			}
		case *ast.SelectorExpr:
			if x, ok := node.X.(*ast.Ident); pure && ok && (impureName(imported[x.Name], node.Sel.Name) || imported[x.Name] == "sync" && node.Sel.Name == "WaitGroup") {
				found = append(found, "uses "+x.Name+"."+node.Sel.Name)
			}
		}
	}
	return found
}

func TestImportRules(t *testing.T) {
	checked := map[string]bool{}
	err := filepath.WalkDir("..", func(file string, _ fs.DirEntry, err error) error {
		name := strings.TrimPrefix(file, "../")
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || within(name, "e2e") {
			return err
		}
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, breach := range breaches(name, source) {
			t.Errorf("%s %s", name, breach)
		}
		top, _, _ := strings.Cut(name, "/")
		checked[top] = true
		return nil
	})
	want(t, "error", err, nil)
	want(t, "top directories with code", len(checked), len(mayImport))
}

func TestImportRulesCatchBreaches(t *testing.T) {
	for _, test := range []struct{ name, source, breach string }{
		{"agent/a.go", `import "` + module + `fsm/policy"`, "imports " + module + "fsm/policy"},
		{"cmd/cli/a.go", `import "` + module + `fsm"`, "imports " + module + "fsm"},
		{"fsm/a.go", `import "net/http"`, "imports net/http"},
		{"fsm/a.go", `import clock "time"; var now = clock.Now`, "uses clock.Now"},
		{"sched/a.go", `import "math/rand/v2"; var n = rand.IntN(2)`, "uses rand.IntN"},
		{"sched/a.go", `func f() { go f() }`, "starts a goroutine"},
		{"util/a.go", ``, "is outside the layout"},
	} {
		source, err := parser.ParseFile(token.NewFileSet(), test.name, "package a;"+test.source, 0)
		want(t, "error", err, nil)
		wantLines(t, breaches(test.name, source), test.breach)
	}
}
