package decode

import (
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
)

// ReadTools reads the tools of a chat.
func ReadTools(body field.Object) *ToolSet {
	source := body.Get("tools")
	set := NewToolSet(source)
	for _, item := range source.List(MaxTools) {
		set.Add(ReadFunction(item.Required().Object()))
	}
	set.IsSingle = !body.Get("parallel_tool_calls").Bool(true)
	allow := func(tool field.Object) {
		name := FunctionFields(tool).Get("name").Required()
		set.Allow(name, name.Text())
	}
	ReadToolChoice(body.Get("tool_choice"), set, allow)
	return set
}

// ReadToolChoice reads OpenAI's tool_choice. It leaves each tool that is named to allow.
func ReadToolChoice(v field.Value, set *ToolSet, allow func(tool field.Object)) {
	if !v.Present() || v.IsString() {
		set.SetMode(v, v.OneOf("none", "auto", "required"))
		return
	}
	choice := v.Object()
	if choice.Get("type").Text() != "allowed_tools" {
		allow(choice)
		set.Force()
		return
	}
	// A chat nests the list, and the Responses API does not.
	set.ReadAllowed(choice.Get("allowed_tools").Or(v).Object(), allow)
}

// ReadFunction reads a tool of type function, and returns it with the value that names it.
func ReadFunction(tool field.Object) (name field.Value, f Function) {
	fields := FunctionFields(tool)
	name = fields.Get("name").Required()
	description := fields.Get("description")
	f = NewFunction(ReadLabel(name), description.Raw(), fields.Get("parameters"), fields.Get("strict").Bool(false))
	description.Text()
	if tool.Get("function").Present() {
		f.Definition = tool.Raw()
	}
	return name, f
}

// FunctionFields takes both shapes: a chat nests a function under "function", and the Responses API does not.
func FunctionFields(tool field.Object) field.Object {
	tool.Get("type").OneOf("function")
	if nested := tool.Get("function"); nested.Present() || !tool.Get("name").Present() {
		return nested.Required().Object()
	}
	return tool
}
