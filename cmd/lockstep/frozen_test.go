package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
	"github.com/lockstep/lockstep/internal/report"
)

const module = "github.com/lockstep/lockstep/"

// Users' scripts and programs rely on every line of the file. Lines are added, and never changed or removed.
func TestFrozenNamesStay(t *testing.T) {
	const file = "testdata/frozen.txt"
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	frozen := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	sources := productSources(t)
	current := slices.Concat(flagNames(), spelledNames(sources), exportedNames(t, sources),
		debugKeys(reflect.TypeFor[report.Status](), reflect.TypeFor[report.Stalls](), reflect.TypeFor[report.Steps]()))
	for _, name := range frozen {
		if !slices.Contains(current, name) {
			t.Errorf("gone or changed, which breaks users: %s", name)
		}
	}
	for _, name := range current {
		if slices.Contains(frozen, name) {
			continue
		}
		frozen = append(frozen, name)
		if !*update {
			t.Errorf("new: %s; if it is to stay for good, run `%s`", name, updateCommand)
		}
	}
	if *update {
		slices.Sort(frozen)
		if err := os.WriteFile(file, []byte(strings.Join(frozen, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func flagNames() (names []string) {
	for _, cmd := range commands(newRootCommand(&serveFlags{})) {
		names = append(names, cmd.CommandPath())
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			names = append(names, cmd.CommandPath()+" --"+f.Name)
			if f.Shorthand != "" {
				names = append(names, cmd.CommandPath()+" -"+f.Shorthand)
			}
		})
	}
	for _, spelling := range respell.Accepted() {
		names = append(names, "lockstep serve "+spelling)
	}
	return names
}

// source is a Go file of the product.
type source struct {
	// path is relative to the module's root.
	path string
	text string
}

// productSources reads every Go file of the module that is not part of a test.
func productSources(t *testing.T) (sources []source) {
	root := os.DirFS("../..")
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		isHidden := name != "." && strings.HasPrefix(path.Base(name), ".")
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (isHidden || name == "e2e" || entry.Name() == "testdata"):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		text, err := fs.ReadFile(root, name)
		sources = append(sources, source{name, string(text)})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return sources
}

// declarations say how the source declares each kind of name that it has only as a string.
// A pattern applies to the files under its folder that contain its marker.
var declarations = []struct{ kind, folder, marker, pattern string }{
	{"route", "coordinator/", "", `(?:\{|Handle\(|HandleFunc\(|(?:path|pattern): +)"(?:[A-Z]+ )?(/[^"]*)",`},
	{"metric", "", "", `"((?:vllm:|lockstep_)\w*[a-z0-9])"`},
	{"store metric", "", `"lockstep_kv_store_"`, `(?:counter|gauge)\("(\w+)"`},
	{"variable", "", "", `"(LOCKSTEP_\w+)"`},
}

// privateVariable matches the variables that only tests set.
var privateVariable = regexp.MustCompile(`^LOCKSTEP_TEST_`)

func spelledNames(sources []source) (names []string) {
	for _, declared := range declarations {
		pattern := regexp.MustCompile(declared.pattern)
		for _, file := range sources {
			if !strings.HasPrefix(file.path, declared.folder) || !strings.Contains(file.text, declared.marker) {
				continue
			}
			for _, match := range pattern.FindAllStringSubmatch(file.text, -1) {
				if !privateVariable.MatchString(match[1]) {
					names = append(names, declared.kind+" "+match[1])
				}
			}
		}
	}
	return names
}

// debugKeys lists the JSON keys of the given types and of all the types within them.
func debugKeys(bodies ...reflect.Type) (names []string) {
	for _, body := range bodies {
		switch body.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			names = append(names, debugKeys(body.Elem())...)
		case reflect.Struct:
			for field := range body.Fields() {
				key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if key == "-" || !field.IsExported() && !field.Anonymous {
					continue
				}
				if key != "" {
					names = append(names, "debug key "+key)
				}
				names = append(names, debugKeys(field.Type)...)
			}
		}
	}
	return names
}

// exportedNames describes all that another module can import.
func exportedNames(t *testing.T, sources []source) (names []string) {
	for _, source := range sources {
		if strings.Contains("/"+source.path, "/internal/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), source.path, source.text, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if file.Name.Name == "main" {
			continue
		}
		for _, line := range exportsOf(file) {
			checkTypesArePublic(t, line, file.Imports)
			names = append(names, path.Dir(source.path)+"."+line)
		}
	}
	return names
}

func checkTypesArePublic(t *testing.T, declaration string, imports []*ast.ImportSpec) {
	for _, imported := range imports {
		from := strings.Trim(imported.Path.Value, `"`)
		isPublic := !strings.Contains(from, ".") || strings.HasPrefix(from, module) && !strings.Contains(from, "/internal/")
		name := path.Base(regexp.MustCompile(`(\.go|/v\d+)$`).ReplaceAllString(from, ""))
		if !isPublic && regexp.MustCompile(` .*\b`+regexp.QuoteMeta(name)+`\.`).MatchString(declaration) {
			t.Errorf("%s shows a type of %s", declaration, from)
		}
	}
}

func exportsOf(file *ast.File) (lines []string) {
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl:
			if n.Recv == nil {
				lines = append(lines, n.Name.Name+" "+types.ExprString(n.Type))
			} else if receiver := strings.TrimPrefix(types.ExprString(n.Recv.List[0].Type), "*"); ast.IsExported(receiver) {
				lines = append(lines, receiver+"."+n.Name.Name+" "+types.ExprString(n.Type))
			}
		case *ast.ValueSpec:
			for _, name := range n.Names {
				lines = append(lines, name.Name+" value")
			}
		case *ast.TypeSpec:
			// An interface is one line, since even a new method breaks those who implement it.
			record, isStruct := n.Type.(*ast.StructType)
			if !isStruct {
				lines = append(lines, n.Name.Name+" "+types.ExprString(n.Type))
				break
			}
			lines = append(lines, n.Name.Name+" struct")
			for _, field := range record.Fields.List {
				for _, name := range field.Names {
					lines = append(lines, fmt.Sprint(n.Name.Name, ".", name.Name, " ", types.ExprString(field.Type)))
				}
			}
		default:
			return true
		}
		return false
	})
	return lines
}
