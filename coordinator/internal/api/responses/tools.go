package responses

import (
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
)

// The model knows only functions, so every other type of tool is shown to it as one.

// tool is what a function is to the client.
type tool struct {
	// kind is the tool's type.
	kind, name, namespace string
}

// catalog has each tool under its function's name. A tool in a namespace is also under its own name, which models
// often write instead. That entry is empty if several have the name.
type catalog map[string]tool

// find takes an unknown name for a function's, so that the client can tell the model of its mistake.
func (c catalog) find(name string) tool {
	if t := c[name]; t.kind != "" {
		return t
	}
	return tool{kind: "function", name: name}
}

// flatName is the name of the function that stands for a tool. Some clients end a namespace with the separator.
func flatName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

func readNamespace(item field.Object) string {
	if v := item.Get("namespace"); !v.IsEmpty() {
		return decode.ReadLabel(v)
	}
	return ""
}

// toolReader reads a request's tools.
type toolReader struct {
	set     *decode.ToolSet
	catalog catalog
	// isLate is set for tools from within the conversation, which may repeat those that are known.
	isLate bool
}

func readTools(body field.Object, late []field.Value) *toolReader {
	source := body.Get("tools")
	r := &toolReader{set: decode.NewToolSet(source), catalog: catalog{}}
	r.readList(source)
	r.isLate = true
	for _, list := range late {
		r.readList(list)
	}
	r.set.IsSingle = !body.Get("parallel_tool_calls").Bool(true)
	decode.ReadToolChoice(body.Get("tool_choice"), r.set, r.allow)
	return r
}

func (r *toolReader) readList(list field.Value) {
	for _, item := range list.List(decode.MaxTools) {
		o := item.Required().Object()
		kind := o.Get("type").Text()
		_, isClientTool := clientTools[kind]
		switch {
		case kind == "" || kind == "function" || kind == "custom":
			r.readNamed(o, "", "")
		case kind == "namespace":
			r.readNamespace(o)
		case isClientTool:
			r.add(o.Get("type"), tool{kind: kind, name: kind}, readClientTool(o, kind))
		case kind == "web_search" && !o.Get("external_web_access").Bool(true):
			// Codex always offers this search of only the pages that a server has saved. There are none here to find.
		default:
			o.Get("type").Refuse("is %q, but this server runs no tools itself; turn that tool off in the client", field.Shorten(kind))
		}
	}
}

func (r *toolReader) readNamespace(o field.Object) {
	namespace, about := decode.ReadLabel(o.Get("name").Required()), o.Get("description").Text()
	for _, item := range o.Get("tools").Required().List(decode.MaxTools) {
		r.readNamed(item.Required().Object(), namespace, about)
		// The model needs to read the namespace's description only once.
		about = ""
	}
}

// readNamed reads a function or a custom tool. What its namespace is about comes before its own description.
func (r *toolReader) readNamed(o field.Object, namespace, about string) {
	isCustom := o.Get("type").OneOf("function", "custom") == "custom"
	if !isCustom && namespace == "" {
		name, f := decode.ReadFunction(o)
		r.add(name, tool{kind: "function", name: f.Name}, f)
		return
	}
	name := o.Get("name").Required()
	t := tool{kind: "function", name: decode.ReadLabel(name), namespace: namespace}
	description := paragraphs(about, o.Get("description").Text())
	if isCustom {
		t.kind = "custom"
		r.add(name, t, readCustomTool(o, flatName(namespace, t.name), description))
		return
	}
	r.add(name, t, decode.NewFunction(flatName(namespace, t.name), decode.Quote(description), o.Get("parameters"), o.Get("strict").Bool(false)))
}

func paragraphs(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "\n\n" + second
}

func (r *toolReader) add(name field.Value, t tool, f decode.Function) {
	if name.Err() != nil || r.isLate && r.catalog[f.Name] == t {
		return
	}
	r.set.Add(name, f)
	// The catalog outlives the body.
	t = tool{strings.Clone(t.kind), strings.Clone(t.name), strings.Clone(t.namespace)}
	r.catalog[strings.Clone(f.Name)] = t
	switch other, isTaken := r.catalog[t.name]; {
	case !isTaken:
		r.catalog[t.name] = t
	case other.namespace != "" && flatName(other.namespace, other.name) != t.name:
		r.catalog[t.name] = tool{}
	}
}

// allow lets the model call what a member of tool_choice names.
func (r *toolReader) allow(choice field.Object) {
	kind, name := choice.Get("type"), choice.Get("name")
	switch kind.Text() {
	case "", "function":
		name = decode.FunctionFields(choice).Get("name")
		fallthrough
	case "custom":
		t := r.catalog.find(flatName(readNamespace(choice), name.Required().Text()))
		r.set.Allow(name, flatName(t.namespace, t.name))
	case "namespace":
		r.allowNamespace(name.Required())
	default:
		r.set.Allow(kind, kind.Text())
	}
}

func (r *toolReader) allowNamespace(name field.Value) {
	namespace, isKnown := name.Text(), false
	for _, t := range r.catalog {
		if t.namespace != "" && t.namespace == namespace {
			r.set.Allow(name, flatName(t.namespace, t.name))
			isKnown = true
		}
	}
	if !isKnown {
		name.Refuse("is not the name of any of the namespaces")
	}
}
