$schema: https://raw.githubusercontent.com/cytomine/cytomine/main/app-engine/src/main/resources/schemas/tasks/task.v0.json
name: landmark-predictor
name_short: landmarks
namespace: org.cytomorph.landmarks
version: 1.0.0
description: Places landmarks with a built-in model. The points have no labels and cannot be edited.
authors:
- first_name: Cytomorph
  last_name: contributors
  organization: Cytomorph
  email: none@cytomorph.invalid
configuration:
  input_folder: /inputs
  output_folder: /outputs
  resources:
    ram: 2Gi
    cpus: 1
    gpus: 0
    internet: false
inputs:
  image:
    display_name: Image
    description: One specimen.
    type: image
outputs:
  landmarks:
    display_name: Landmarks
    description: The points, in the model's order.
    type:
      id: array
      subtype: geometry
    dependencies:
      derived_from: inputs/image
  table:
    display_name: Names and confidence
    description: As many as fit, the least confident first, each with its place among the points.
    type: string
