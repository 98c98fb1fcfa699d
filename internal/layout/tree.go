package layout

// Halve gives the children of a node of the summation tree. The left one gets the odd slice.
func Halve(node Span) (left, right Span) {
	middle := node.From + (node.Len()+1)/2
	return Span{From: node.From, To: middle}, Span{From: middle, To: node.To}
}

// TreeSum adds one value per slice by the summation tree.
func TreeSum(x []float32) float32 {
	switch len(x) {
	case 0:
		return 0
	case 1:
		return x[0]
	}
	left, _ := Halve(Span{To: len(x)})
	return TreeSum(x[:left.To]) + TreeSum(x[left.To:])
}

// Subtrees lists, in order, the largest nodes of the tree over n slices that lie within run.
func Subtrees(n int, run Span) []Span {
	return appendSubtrees(nil, Span{To: n}, run)
}

func appendSubtrees(list []Span, node, run Span) []Span {
	switch {
	case max(node.From, run.From) >= min(node.To, run.To):
		return list
	case run.From <= node.From && node.To <= run.To:
		return append(list, node)
	}
	left, right := Halve(node)
	return appendSubtrees(appendSubtrees(list, left, run), right, run)
}
